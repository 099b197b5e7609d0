#include "command/console.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/utf8.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define YD__CONSOLE_PLAIN_INTERVAL 10.0 /* seconds between progress lines in a log file */
#define YD__CONSOLE_ERASE_LINE "\r\033[K"

/* A line leaves in one write, so that those of several ranks do not mix. It needs no allocation,
 * since it may be the one that says that memory ran out. */
typedef struct yd__console_line {
    char text[8192];
    size_t size;
} yd__console_line;

static void yd__console_add(yd__console_line *line, const char *text, size_t length)
{
    if (length >= sizeof line->text - line->size) return; /* keeps room for the newline */
    memcpy(line->text + line->size, text, length);
    line->size += length;
}

/* Adds what fits in `columns`. A name in a dataset must not be able to steer the terminal. */
static void yd__console_add_safely(yd__console_line *line, const char *text, int columns,
                                   bool one_line)
{
    while (*text) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text, &code);
        bool escaped = length == 0 || (yd__utf8_is_control(code) && (code != '\n' || one_line));
        /* East Asian scripts and emoji take two columns; guessing high only shortens the line. */
        columns -= escaped ? 4 : 1 + (code >= 0x1100);
        if (columns < 0) return;
        char escape[8];
        if (escaped)
            yd__console_add(line, escape,
                            yd__format(escape, sizeof escape, "\\x%02x", (unsigned)code));
        else
            yd__console_add(line, text, (size_t)length);
        text += YD__MAX(length, 1);
    }
}

static void yd__console_send(FILE *stream, const char *text, size_t size)
{
    /* A closed or full log must not stop a training run. */
    (void)fwrite(text, 1, size, stream);
    (void)fflush(stream);
}

static void yd__console_erase_progress(yd__console *console)
{
    if (console->progress_on_screen)
        yd__console_send(console->out, YD__CONSOLE_ERASE_LINE, strlen(YD__CONSOLE_ERASE_LINE));
    console->progress_on_screen = false;
}

static void yd__console_redraw(yd__console *console, const char *text)
{
    struct winsize window = YD__ZERO;
    if (ioctl(fileno(console->out), TIOCGWINSZ, &window) != 0 || window.ws_col == 0)
        window.ws_col = 80;
    yd__console_line line = YD__ZERO;
    yd__console_add(&line, YD__CONSOLE_ERASE_LINE, strlen(YD__CONSOLE_ERASE_LINE));
    yd__console_add_safely(&line, text, window.ws_col - 1, true); /* a full line would wrap */
    yd__console_send(console->out, line.text, line.size);
    console->progress_on_screen = true;
}

static void yd__console_print(yd__console *console, yd__log_level level, const char *text)
{
    yd__console_line line = YD__ZERO;
    if (level == YD__LOG_WARNING)
        line.size = yd__format(line.text, sizeof line.text, "warning: ");
    else if (level == YD__LOG_ERROR && console->world_size > 1)
        line.size = yd__format(line.text, sizeof line.text, "error on rank %d: ", console->rank);
    else if (level == YD__LOG_ERROR)
        line.size = yd__format(line.text, sizeof line.text, "error: ");
    else
        console->quiet_since = yd__seconds();
    yd__console_add_safely(&line, text, INT_MAX, false);
    line.text[line.size++] = '\n';
    yd__console_erase_progress(console);
    bool trouble = level == YD__LOG_WARNING || level == YD__LOG_ERROR;
    yd__console_send(trouble ? console->errors : console->out, line.text, line.size);
}

static void yd__console_write(void *user, yd__log_level level, const char *text)
{
    yd__console *console = (yd__console *)user;
    if (console->rank != 0 && level != YD__LOG_ERROR) return;
    pthread_mutex_lock(&console->lock);
    if (level == YD__LOG_PROGRESS && console->terminal)
        yd__console_redraw(console, text);
    else if (level != YD__LOG_PROGRESS ||
             yd__seconds() - console->quiet_since >= YD__CONSOLE_PLAIN_INTERVAL)
        yd__console_print(console, level, text);
    pthread_mutex_unlock(&console->lock);
}

void yd__console_open(yd__console *console, FILE *out, FILE *errors)
{
    const char *kind = getenv("TERM");
    console->log.write = yd__console_write;
    console->log.user = console;
    console->rank = 0;
    console->world_size = 1;
    console->out = out;
    console->errors = errors;
    console->terminal = isatty(fileno(out)) && !(kind && strcmp(kind, "dumb") == 0);
    console->progress_on_screen = false;
    console->quiet_since = yd__seconds();
    pthread_mutex_init(&console->lock, NULL);
}

void yd__console_close(yd__console *console)
{
    yd__console_erase_progress(console);
    pthread_mutex_destroy(&console->lock);
}
