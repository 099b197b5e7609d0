#include "dist/launcher/console.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define YD__CONSOLE_PLAIN_INTERVAL 10.0 /* seconds between progress lines in a log file */
#define YD__CONSOLE_ERASE_LINE "\r\033[K"

/* A line leaves in one write, so that those of several ranks do not mix. It needs no allocation,
 * since it may be the one that says that memory ran out. */
typedef struct yd__console_line {
    char text[YD__LOG_LINE_SIZE + 64];
    size_t size;
} yd__console_line;

static void yd__console_add(yd__console_line *line, const char *text, size_t length)
{
    if (length >= sizeof line->text - line->size) return; /* keeps room for the newline */
    memcpy(line->text + line->size, text, length);
    line->size += length;
}

/* How many bytes of the text fit in `columns`. */
static size_t yd__console_fit(const char *text, int columns)
{
    size_t size = 0;
    while (text[size]) {
        uint32_t code = 0;
        const int length = yd__utf8_decode(text + size, &code);
        /* East Asian scripts and emoji take two columns; guessing high only shortens the line. */
        columns -= 1 + (code >= 0x1100);
        if (columns < 0) break;
        size += (size_t)YD__MAX(length, 1);
    }
    return size;
}

static bool yd__console_send(const yd__console *console, yd__console_stream *stream,
                             const char *text, size_t size)
{
    return yd__output_write(&stream->output, text, size, console->may_drop, console->stop_signal);
}

/* A gap in the log is marked, once it can be written again. */
static void yd__console_send_line(const yd__console *console, yd__console_stream *stream,
                                  const yd__console_line *line)
{
    if (stream->dropped_lines > 0) {
        char note[128];
        const size_t size =
            yd__format(note, sizeof note, "%s(%lld line%s could not be written here)\n",
                       stream->output.is_cut ? "\n" : "", stream->dropped_lines,
                       yd__plural(stream->dropped_lines));
        if (yd__console_send(console, stream, note, size)) stream->dropped_lines = 0;
    }
    if (stream->dropped_lines > 0 || !yd__console_send(console, stream, line->text, line->size))
        stream->dropped_lines++;
}

static void yd__console_erase_progress(yd__console *console)
{
    if (console->progress_on_screen)
        yd__console_send(console, &console->out, YD__CONSOLE_ERASE_LINE,
                         strlen(YD__CONSOLE_ERASE_LINE));
    console->progress_on_screen = false;
}

static void yd__console_redraw(yd__console *console, const char *text)
{
    struct winsize window = YD__ZERO;
    if (ioctl(console->out.output.fd, TIOCGWINSZ, &window) != 0 || window.ws_col == 0)
        window.ws_col = 80;
    yd__console_line line = YD__ZERO;
    yd__console_add(&line, YD__CONSOLE_ERASE_LINE, strlen(YD__CONSOLE_ERASE_LINE));
    yd__console_add(&line, text,
                    yd__console_fit(text, window.ws_col - 1)); /* a full line would wrap */
    yd__console_send(console, &console->out, line.text, line.size);
    console->progress_on_screen = true;
}

static void yd__console_print(yd__console *console, yd_log_level level, const char *text)
{
    yd__console_line line = YD__ZERO;
    if (level == YD_LOG_WARNING)
        line.size = yd__format(line.text, sizeof line.text, "warning: ");
    else if (level == YD__LOG_ERROR && console->world_size > 1)
        line.size = yd__format(line.text, sizeof line.text, "error on rank %d: ", console->rank);
    else if (level == YD__LOG_ERROR)
        line.size = yd__format(line.text, sizeof line.text, "error: ");
    else
        console->last_line_time = yd__seconds();
    yd__console_add(&line, text, strlen(text));
    line.text[line.size++] = '\n';
    yd__console_erase_progress(console);
    bool is_stderr = level == YD_LOG_WARNING || level == YD__LOG_ERROR;
    yd__console_send_line(console, is_stderr ? &console->errors : &console->out, &line);
}

static void yd__console_write(void *user, yd_log_level level, const char *text)
{
    yd__console *console = (yd__console *)user;
    if (console->rank != 0 && level != YD__LOG_ERROR) return;
    pthread_mutex_lock(&console->lock);
    if (level == YD_LOG_PROGRESS && console->terminal)
        yd__console_redraw(console, text);
    else if (level != YD_LOG_PROGRESS ||
             yd__seconds() - console->last_line_time >= YD__CONSOLE_PLAIN_INTERVAL)
        yd__console_print(console, level, text);
    pthread_mutex_unlock(&console->lock);
}

void yd__console_open(yd__console *console, FILE *out, FILE *errors)
{
    const char *kind = getenv("TERM");
    memset(console, 0, sizeof *console);
    console->log.write = yd__console_write;
    console->log.user = console;
    console->world_size = 1;
    yd__output_open(&console->out.output, out);
    yd__output_open(&console->errors.output, errors);
    console->terminal = isatty(fileno(out)) && !(kind && strcmp(kind, "dumb") == 0);
    console->last_line_time = yd__seconds();
    pthread_mutex_init(&console->lock, NULL);
}

void yd__console_close(yd__console *console)
{
    yd__console_erase_progress(console);
    yd__output_close(&console->out.output);
    yd__output_close(&console->errors.output);
    pthread_mutex_destroy(&console->lock);
}
