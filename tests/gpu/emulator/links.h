/* Carries messages between the ranks of a communicator, over Unix sockets in the abstract
 * namespace, which leave no file. Nothing here blocks, and a lost peer just falls silent. */
#ifndef TESTS_GPU_EMULATOR_LINKS_H
#define TESTS_GPU_EMULATOR_LINKS_H

#include <string>
#include <string_view>
#include <vector>

namespace emu
{

class Links
{
  public:
    /* Fails if another has this name and rank. */
    bool open(const std::string &group_name, int own_rank, int rank_count);
    void close();

    /* To every rank, this one too. */
    void send(std::string_view message);
    /* Connects, writes and reads, until nothing has moved for `patience_ms` or a round is ready. */
    void pump(int patience_ms);

    /* Whether all that we sent has gone, and every rank's next message has come. */
    bool is_round_ready() const;
    bool has_mail() const;
    std::string_view message_from(int sender) const;
    void end_round();

  private:
    struct Peer {
        int socket = -1;
        bool lost = false;
        std::string in, out;
        size_t sent = 0;
    };
    void connect_peers();
    static void transfer(Peer &peer);

    std::string name;
    int rank = 0;
    std::vector<int> listeners; /* one for each higher rank */
    std::vector<Peer> peers;
};

} // namespace emu

#endif
