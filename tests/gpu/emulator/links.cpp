#include "links.h"

#include "state.h"

#include <algorithm>
#include <cerrno>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace emu
{

constexpr int SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC;

/* A socket that `attach` has bound or connected to the address of a pair of ranks, or -1. */
static int pair_socket(int (*attach)(int, const sockaddr *, socklen_t), const std::string &name,
                       int low, int high)
{
    sockaddr_un address = {};
    address.sun_family = AF_UNIX;
    text("%s/%d/%d", name.c_str(), low, high)
        .copy(address.sun_path + 1, sizeof address.sun_path - 1);
    int made = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (made < 0) fault("the host cannot make a socket");
    if (attach(made, (const sockaddr *)&address, sizeof address) == 0) return made;
    ::close(made);
    return -1;
}

bool Links::open(const std::string &group_name, int own_rank, int rank_count)
{
    name = group_name;
    rank = own_rank;
    peers.resize(rank_count);
    listeners.assign(rank_count, -1);
    /* The pair of a rank with itself only claims the rank. */
    for (int high = rank; high < rank_count; high++) {
        listeners[high] = pair_socket(bind, name, rank, high);
        if (listeners[high] < 0 || listen(listeners[high], 1) != 0) return false;
    }
    return true;
}

void Links::close()
{
    for (int listener : listeners)
        if (listener >= 0) ::close(listener);
    for (const Peer &peer : peers)
        if (peer.socket >= 0) ::close(peer.socket);
    listeners.clear();
    peers.clear();
}

void Links::connect_peers()
{
    for (int other = 0; other < (int)peers.size(); other++) {
        if (other == rank || peers[other].socket >= 0) continue;
        peers[other].socket = other < rank
                                  ? pair_socket(connect, name, other, rank)
                                  : accept4(listeners[other], nullptr, nullptr, SOCKET_FLAGS);
    }
}

void Links::send(std::string_view message)
{
    size_t bytes = message.size();
    for (int other = 0; other < (int)peers.size(); other++) {
        std::string &box = other == rank ? peers[other].in : peers[other].out;
        box.append((const char *)&bytes, sizeof bytes).append(message);
    }
}

void Links::transfer(Peer &peer)
{
    ssize_t moved;
    while (peer.sent < peer.out.size() &&
           (moved = ::send(peer.socket, &peer.out[peer.sent], peer.out.size() - peer.sent,
                           MSG_NOSIGNAL)) > 0)
        peer.sent += moved;
    if (peer.sent == peer.out.size()) {
        peer.out.clear();
        peer.sent = 0;
    }
    char chunk[1 << 16];
    while ((moved = recv(peer.socket, chunk, sizeof chunk, 0)) > 0) peer.in.append(chunk, moved);
    peer.lost = moved == 0 || errno != EAGAIN;
}

void Links::pump(int patience_ms)
{
    connect_peers();
    for (;;) {
        std::vector<pollfd> sockets;
        for (Peer &peer : peers) {
            if (peer.socket < 0 || peer.lost) continue;
            transfer(peer);
            sockets.push_back({peer.socket, (short)(POLLIN | (peer.out.empty() ? 0 : POLLOUT)), 0});
        }
        if (is_round_ready() || poll(sockets.data(), sockets.size(), patience_ms) <= 0) return;
    }
}

/* Null until it has all come. */
std::string_view Links::message_from(int sender) const
{
    const std::string &in = peers[sender].in;
    size_t bytes;
    if (in.size() < sizeof bytes) return {};
    memcpy(&bytes, in.data(), sizeof bytes);
    if (in.size() - sizeof bytes < bytes) return {};
    return {in.data() + sizeof bytes, bytes};
}

bool Links::is_round_ready() const
{
    for (int other = 0; other < (int)peers.size(); other++)
        if (!peers[other].out.empty() || !message_from(other).data()) return false;
    return true;
}

bool Links::has_mail() const
{
    return std::any_of(peers.begin(), peers.end(),
                       [](const Peer &peer) { return !peer.in.empty(); });
}

void Links::end_round()
{
    for (int other = 0; other < (int)peers.size(); other++)
        peers[other].in.erase(0, sizeof(size_t) + message_from(other).size());
}

} // namespace emu
