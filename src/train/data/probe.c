#include "train/data/probe.h"

#include "base/crc.h"
#include "train/data/host_decoder.h"
#include "train/data/jpeg.h"
#include "train/data/tiff.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define YD__PROBE_REJECT(fault, ...) (yd__error_set(fault, __VA_ARGS__), false)

enum {
    YD__EXIF_ORIENTATION = 0x0112,
    YD__WEBP_SIDE_BITS = 14,
    YD__WEBP_SIDE_MASK = (1 << YD__WEBP_SIDE_BITS) - 1,
    YD__PROBE_MARK_BYTES = 12
};

/* A file seen through a small window. Bytes past its end read as 0. */
typedef struct yd__probe_file {
    const char *path;
    int descriptor;
    int error_code; /* of a read that failed */
    bool met_shortage;
    uint64_t size, window_start, window_size;
    const uint8_t *window; /* `storage`, or all of a file that is in memory */
    uint8_t storage[4096];
    bool is_in_memory;    /* so it is walked to its end */
    bool is_read_through; /* after its header, by yd__probe_read_through */
    yd__image_format format;
    const yd__crc_table *crc; /* to check a PNG in memory with, or NULL */
    int64_t width, height;    /* as stored */
    int orientation;
    bool is_progressive; /* these two of a JPEG */
    uint8_t tables;      /* a bit for each Huffman table so far: four for DC, then four for AC */
} yd__probe_file;

static uint8_t yd__probe_byte(yd__probe_file *file, uint64_t at)
{
    if (at - file->window_start < file->window_size) return file->window[at - file->window_start];
    if (at >= file->size || file->error_code) return 0;
    ssize_t got = 0;
    do got = pread(file->descriptor, file->storage, sizeof file->storage, (off_t)at);
    while (got < 0 && errno == EINTR);
    if (got <= 0) file->error_code = got < 0 ? errno : EIO;
    file->window_start = at;
    file->window_size = (uint64_t)YD__MAX(got, 0);
    return got > 0 ? file->window[0] : 0;
}

static uint32_t yd__probe_number(yd__probe_file *file, uint64_t at, int bytes, bool big_endian)
{
    uint32_t number = 0;
    for (int i = 0; i < bytes; i++)
        number |= (uint32_t)yd__probe_byte(file, at + i) << 8 * (big_endian ? bytes - 1 - i : i);
    return number;
}

static bool yd__probe_has(yd__probe_file *file, uint64_t at, const char *text)
{
    for (; *text; text++)
        if (yd__probe_byte(file, at++) != (uint8_t)*text) return false;
    return true;
}

/* EXIF is a TIFF structure in [start, end), whose first directory may hold the orientation. */
static void yd__probe_exif(yd__probe_file *file, uint64_t start, uint64_t end)
{
    bool big_endian = yd__probe_has(file, start, "MM");
    if (!big_endian && !yd__probe_has(file, start, "II")) return;
    uint64_t at = start + yd__probe_number(file, start + 4, 4, big_endian);
    uint32_t entries = yd__probe_number(file, at, 2, big_endian);
    for (at += 2; entries > 0 && at + 12 <= end; entries--, at += 12) {
        if (yd__probe_number(file, at, 2, big_endian) != YD__EXIF_ORIENTATION) continue;
        bool is_long = yd__probe_number(file, at + 2, 2, big_endian) == 4;
        uint32_t value = yd__probe_number(file, at + 8, is_long ? 4 : 2, big_endian);
        if (file->orientation == 0 && value <= 8) file->orientation = (int)value;
    }
}

static bool yd__probe_jpeg_frame(yd__probe_file *file, int kind, uint64_t at, yd_error *fault)
{
    int bits = yd__probe_byte(file, at), components = yd__probe_byte(file, at + 5);
    if (kind > YD__JPEG_PROGRESSIVE || bits != 8 || components < 1 || components == 2 ||
        components > 4)
        return YD__PROBE_REJECT(fault, "a lossless, arithmetic or 12-bit JPEG; save it again as "
                                       "an ordinary JPEG or a PNG");
    file->is_progressive = kind == YD__JPEG_PROGRESSIVE;
    file->height = yd__probe_number(file, at + 1, 2, true);
    file->width = yd__probe_number(file, at + 3, 2, true);
    return true;
}

/* Each table has a number, 16 counts of codes by length, and a byte for each code. */
static bool yd__probe_jpeg_tables(yd__probe_file *file, uint64_t at, uint64_t end)
{
    while (at < end) {
        uint64_t codes = 0;
        for (int length = 1; length <= 16; length++) codes += yd__probe_byte(file, at + length);
        const int number = yd__probe_byte(file, at);
        if (codes > 256 || (number & ~0x13)) return false;
        file->tables |= (uint8_t)(1 << (number >> 2 | (number & 3)));
        at += 17 + codes;
    }
    return at == end;
}

/* libjpeg-turbo has standard tables for frames of video, which lack their own; stb_image has not.
 */
static bool yd__probe_jpeg_scan_has_tables(yd__probe_file *file, uint64_t at)
{
#ifdef YOLODIST_LIBJPEG
    if (!file->is_in_memory) return true;
#endif
    const int components = yd__probe_byte(file, at);
    const uint64_t band = at + 1 + 2 * components;
    const bool has_ac = !file->is_progressive || yd__probe_byte(file, band) > 0;
    const bool has_dc = !file->is_progressive || (!has_ac && yd__probe_byte(file, band + 2) < 16);
    for (int i = 0; i < components; i++) {
        const int numbers = yd__probe_byte(file, at + 2 + 2 * i);
        if (has_dc && !(file->tables >> (numbers >> 4 & 3) & 1)) return false;
        if (has_ac && !(file->tables >> (4 + (numbers & 3)) & 1)) return false;
    }
    return true;
}

static bool yd__probe_jpeg(yd__probe_file *file, yd_error *fault)
{
    bool has_frame = false, has_scan = false;
    for (uint64_t at = 2; at + 2 <= file->size && !file->error_code;) {
        int kind = yd__probe_byte(file, at) == 0xFF ? yd__probe_byte(file, at + 1) : 0;
        if (yd__jpeg_marker_is_bare(kind) || kind == 0xFF) { /* coded pixels, or filling */
            at++;
            continue;
        }
        if (kind == YD__JPEG_END)
            return has_scan || YD__PROBE_REJECT(fault, "a JPEG without pixels");
        uint64_t body = at + 4, end = at + 2 + yd__probe_number(file, at + 2, 2, true);
        if (end > file->size) break;
        if (kind == YD__JPEG_EXIF && !has_scan && yd__probe_has(file, body, "Exif")) {
            yd__probe_exif(file, body + 6, end);
        } else if (kind == YD__JPEG_HUFFMAN_TABLES) {
            if (!yd__probe_jpeg_tables(file, body, end))
                return YD__PROBE_REJECT(fault, "the JPEG has a damaged Huffman table");
        } else if (kind >= YD__JPEG_BASELINE && kind <= YD__JPEG_LAST_FRAME_KIND && !has_frame) {
            if (!yd__probe_jpeg_frame(file, kind, body, fault)) return false;
            has_frame = true;
        } else if (kind == YD__JPEG_SCAN && has_frame) {
            if (!yd__probe_jpeg_scan_has_tables(file, body))
                return YD__PROBE_REJECT(fault, "the JPEG lacks a Huffman table; save it again");
            if (file->is_read_through) return true;
            /* Otherwise the file is cut, or a camera added to it: the walk goes on to tell. */
            if (!file->is_in_memory && yd__probe_has(file, file->size - 2, "\xFF\xD9")) return true;
            has_scan = true;
        }
        at = end;
    }
    return YD__PROBE_REJECT(fault, "the JPEG is cut short");
}

static bool yd__probe_png(yd__probe_file *file, yd_error *fault)
{
    bool has_pixels = false;
    for (uint64_t at = 8; at + 12 <= file->size && !file->error_code;) {
        uint64_t body = at + 8, end = body + yd__probe_number(file, at, 4, true);
        if (end + 4 > file->size) break;
        if (yd__probe_has(file, at + 4, "IEND"))
            return has_pixels || YD__PROBE_REJECT(fault, "a PNG without pixels");
        if (file->crc && yd__crc(file->crc, (const char *)file->window + at + 4, end - at - 4) !=
                             yd__probe_number(file, end, 4, true))
            return YD__PROBE_REJECT(fault,
                                    "the PNG is damaged: the chunk at byte %llu fails its CRC",
                                    (unsigned long long)at);
        if (yd__probe_has(file, at + 4, "CgBI")) /* stb_image would swap its red and blue */
            return YD__PROBE_REJECT(fault,
                                    "Apple's variant of PNG; save it again as an ordinary PNG");
        if (yd__probe_has(file, at + 4, "IHDR")) {
            file->width = yd__probe_number(file, body, 4, true);
            file->height = yd__probe_number(file, body + 4, 4, true);
        } else if (yd__probe_has(file, at + 4, "eXIf") && (!has_pixels || file->crc)) {
            yd__probe_exif(file, body, end);
        } else if (yd__probe_has(file, at + 4, "IDAT") && !has_pixels) {
            if (!file->is_in_memory && yd__probe_has(file, file->size - 8, "IEND")) return true;
            has_pixels = true;
        }
        at = end + 4;
    }
    return YD__PROBE_REJECT(fault, "the PNG is cut short");
}

static bool yd__probe_bmp(yd__probe_file *file, yd_error *fault)
{
    uint32_t header = yd__probe_number(file, 14, 4, false);
    bool is_os2 = header == 12;
    int side_bytes = is_os2 ? 2 : 4;
    file->width = yd__probe_number(file, 18, side_bytes, false);
    /* A negative height means that the top row comes first. */
    file->height = llabs((int32_t)yd__probe_number(file, 18 + side_bytes, side_bytes, false));
    uint32_t bits = yd__probe_number(file, 20 + 2 * side_bytes, 2, false);
    uint32_t compression = is_os2 ? 0 : yd__probe_number(file, 30, 4, false);
    bool known_header = is_os2 || header == 40 || header == 56 || header == 108 || header == 124;
    bool has_masks = compression == 3 && (bits == 16 || bits == 32);
    bool known_bits = bits == 1 || bits == 4 || (bits > 0 && bits <= 32 && bits % 8 == 0);
    if (!known_header || !known_bits || (compression != 0 && !has_masks))
        return YD__PROBE_REJECT(fault, "a compressed or unusual BMP; save it again as a PNG");
    uint64_t row_bytes = YD__CEIL_DIV((uint64_t)file->width * bits, 32) * 4;
    uint64_t start = yd__probe_number(file, 10, 4, false);
    bool is_whole = start <= file->size &&
                    (row_bytes == 0 || (file->size - start) / row_bytes >= (uint64_t)file->height);
    return is_whole || YD__PROBE_REJECT(fault, "the BMP is cut short");
}

static bool yd__probe_webp(yd__probe_file *file, yd_error *fault)
{
    const uint64_t size = 8 + (uint64_t)yd__probe_number(file, 4, 4, false);
    if (size > file->size) return YD__PROBE_REJECT(fault, "the WebP is cut short");
    bool has_pixels = false;
    for (uint64_t at = 12; at + 8 <= size && !file->error_code;) {
        const uint64_t body = at + 8, end = body + yd__probe_number(file, at + 4, 4, false);
        if (end > size) break;
        if (yd__probe_has(file, at, "ANIM"))
            return YD__PROBE_REJECT(fault, "an animated WebP; save one frame as a PNG");
        if (yd__probe_has(file, at, "EXIF")) {
            yd__probe_exif(file, yd__probe_has(file, body, "Exif") ? body + 6 : body, end);
        } else if (yd__probe_has(file, at, "VP8 ") && !has_pixels) {
            file->width = yd__probe_number(file, body + 6, 2, false) & YD__WEBP_SIDE_MASK;
            file->height = yd__probe_number(file, body + 8, 2, false) & YD__WEBP_SIDE_MASK;
            has_pixels = true;
        } else if (yd__probe_has(file, at, "VP8L") && !has_pixels) {
            const uint32_t sides = yd__probe_number(file, body + 1, 4, false);
            file->width = 1 + (sides & YD__WEBP_SIDE_MASK);
            file->height = 1 + (sides >> YD__WEBP_SIDE_BITS & YD__WEBP_SIDE_MASK);
            has_pixels = true;
        }
        at = YD__ROUND_UP(end, 2);
    }
    return has_pixels || YD__PROBE_REJECT(fault, "a WebP without pixels");
}

/* For the status of a decoder that opens the file for itself. */
static bool yd__probe_succeeded(yd__probe_file *file, yd_status status)
{
    file->met_shortage = status == YD_ERR_MEMORY || (status == YD_ERR_IO && yd__is_shortage(errno));
    return status == YD_OK;
}

static bool yd__probe_tiff(yd__probe_file *file, yd_error *fault)
{
    yd__tiff_header header = YD__ZERO;
    if (!yd__probe_succeeded(file, yd__tiff_probe(file->path, &header, fault))) return false;
    file->width = header.width;
    file->height = header.height;
    file->orientation = header.orientation;
    return true;
}

static bool yd__probe_name_format(yd__probe_file *file, yd_error *fault)
{
    static const struct {
        int at;
        const char *mark, *name, *package;
    } others[] = {{8, "WEBP", "WebP", "libwebp-dev"},
                  {0, "II*", "TIFF", "libtiff-dev (4.5 or later)"},
                  {0, "II+", "TIFF", "libtiff-dev (4.5 or later)"},
                  {0, "MM", "TIFF", "libtiff-dev (4.5 or later)"},
                  {0, "GIF8", "GIF", NULL},
                  {0, "PF\n", "PFM", NULL},
                  {0, "Pf\n", "PFM", NULL},
                  {4, "ftypavif", "AVIF", NULL},
                  {4, "ftyphei", "HEIC", NULL}};
    for (int i = 0; i < YD__COUNT(others); i++) {
        if (!yd__probe_has(file, (uint64_t)others[i].at, others[i].mark)) continue;
        const char *package = others[i].package;
        return YD__PROBE_REJECT(fault,
                                "its format is %s, which is not built in; %s%s%sconvert it to JPEG "
                                "or PNG",
                                others[i].name, package ? "install " : "", package ? package : "",
                                package ? " and build again, or " : "");
    }
    return YD__PROBE_REJECT(fault, "not a JPEG, PNG, BMP, WebP or TIFF image");
}

/* Only decoding tells the size. */
static bool yd__probe_other(yd__probe_file *file, yd_error *fault)
{
    yd__picture picture = YD__ZERO;
    if (!yd__probe_succeeded(file, yd__host_decode(file->path, &picture, fault))) return false;
    if (!picture.pixels) return yd__probe_name_format(file, fault);
    file->width = picture.size.width;
    file->height = picture.size.height;
    yd__picture_free(&picture);
    return true;
}

yd__image_format yd__image_format_of(const void *bytes, size_t size)
{
    char start[YD__PROBE_MARK_BYTES] = YD__ZERO;
    memcpy(start, bytes, YD__MIN(size, sizeof start));
    if (memcmp(start, "\xFF\xD8\xFF", 3) == 0) return YD__IMAGE_JPEG;
    if (memcmp(start, "\x89PNG\r\n\x1A\n", 8) == 0) return YD__IMAGE_PNG;
    if (memcmp(start, "BM", 2) == 0) return YD__IMAGE_BMP;
#ifdef YOLODIST_WEBP
    if (memcmp(start, "RIFF", 4) == 0 && memcmp(start + 8, "WEBP", 4) == 0) return YD__IMAGE_WEBP;
#endif
#ifdef YOLODIST_TIFF
    if (memcmp(start, "II*", 3) == 0 || memcmp(start, "II+", 3) == 0 || memcmp(start, "MM", 3) == 0)
        return YD__IMAGE_TIFF;
#endif
    return YD__IMAGE_OTHER;
}

static bool yd__probe_contents(yd__probe_file *file, yd__probe *probe, yd_error *fault)
{
    if (file->size == 0) return YD__PROBE_REJECT(fault, "the file is empty");
    if (file->size > YD__IMAGE_MAX_BYTES)
        return YD__PROBE_REJECT(fault, "the file is past the limit of %d bytes",
                                YD__IMAGE_MAX_BYTES);
    probe->is_lfs_pointer = yd__probe_has(file, 0, "version https://git-lfs.");
    if (probe->is_lfs_pointer)
        return YD__PROBE_REJECT(fault, "a Git LFS pointer, not the image; run `git lfs pull`");
    uint8_t start[YD__PROBE_MARK_BYTES];
    for (int i = 0; i < YD__COUNT(start); i++) start[i] = yd__probe_byte(file, (uint64_t)i);
    file->format = yd__image_format_of(start, sizeof start);
    switch (file->format) {
    case YD__IMAGE_JPEG: return yd__probe_jpeg(file, fault);
    case YD__IMAGE_PNG: return yd__probe_png(file, fault);
    case YD__IMAGE_BMP: return yd__probe_bmp(file, fault);
    case YD__IMAGE_WEBP: return yd__probe_webp(file, fault);
    case YD__IMAGE_TIFF: return yd__probe_tiff(file, fault);
    default: return yd__probe_other(file, fault);
    }
}

static void yd__probe_in_memory(yd__probe_file *file, const void *bytes, size_t size)
{
    file->is_in_memory = true;
    file->window = (const uint8_t *)bytes;
    file->window_start = 0;
    file->size = file->window_size = size;
}

static yd_status yd__probe_read_all(const yd__probe_file *file, yd__buffer *bytes, yd_error *err)
{
    if (!yd__buffer_extend(bytes, file->size)) return YD__FAIL_MEMORY(err);
    for (size_t done = 0; done < bytes->size;) {
        const ssize_t got =
            pread(file->descriptor, bytes->data + done, bytes->size - done, (off_t)done);
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return YD__FAIL_ERRNO(err, got < 0 ? errno : EIO, "cannot read it");
    }
    return YD_OK;
}

/* For the formats whose decoders pass over damage. A PNG's EXIF may follow its pixels. */
static bool yd__probe_read_through(yd__probe_file *file, yd_error *fault)
{
    if (file->format != YD__IMAGE_JPEG && file->format != YD__IMAGE_PNG) return true;
    yd__buffer bytes = YD__ZERO;
    yd_status status = yd__probe_read_all(file, &bytes, fault);
    if (status == YD_OK && file->format == YD__IMAGE_JPEG) {
        status = yd__jpeg_check(&bytes, fault);
    } else if (status == YD_OK) {
        yd__crc_table crc;
        yd__crc_prepare(&crc);
        yd__probe_file whole = YD__ZERO;
        yd__probe_in_memory(&whole, bytes.data, bytes.size);
        whole.crc = &crc;
        if (!yd__probe_png(&whole, fault)) status = YD_ERR_INPUT;
        file->orientation = whole.orientation;
    }
    const bool is_whole = yd__probe_succeeded(file, status);
    yd__buffer_free(&bytes);
    return is_whole;
}

static bool yd__probe_open_file(yd__probe_file *file, yd__probe *probe, yd_error *fault)
{
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
        return YD__PROBE_REJECT(fault, "not an ordinary file");
    file->size = probe->file_bytes = (uint64_t)facts.st_size;
    bool is_usable = yd__probe_contents(file, probe, fault);
    probe->met_shortage = file->met_shortage || yd__is_shortage(file->error_code);
    if (file->error_code) yd__error_set_errno(fault, file->error_code, "cannot read it");
    if (!is_usable || file->error_code) return false;

    long long width = file->width, height = file->height;
    if (YD__MIN(width, height) < YD__IMAGE_MIN_SIDE)
        return YD__PROBE_REJECT(fault, "%lld x %lld pixels, and a side needs at least %d", width,
                                height, YD__IMAGE_MIN_SIDE);
    if (width > YD__IMAGE_MAX_PIXELS / height)
        return YD__PROBE_REJECT(fault, "%lld x %lld is past the limit of %d pixels", width, height,
                                YD__IMAGE_MAX_PIXELS);
    if (file->is_read_through && YD__MAX(width, height) > YD__IMAGE_MAX_SIDE)
        return YD__PROBE_REJECT(fault, "%lld x %lld is past the limit of %d pixels on a side",
                                width, height, YD__IMAGE_MAX_SIDE);
    if (file->is_read_through && !yd__probe_read_through(file, fault)) {
        probe->met_shortage = file->met_shortage;
        return false;
    }
    probe->orientation = YD__MAX(file->orientation, 1);
    bool is_turned = probe->orientation >= 5;
    probe->width = (int32_t)(is_turned ? height : width);
    probe->height = (int32_t)(is_turned ? width : height);
    return true;
}

static bool yd__probe_path(const char *path, bool is_read_through, yd__probe *probe,
                           yd_error *fault)
{
    memset(probe, 0, sizeof *probe);
    yd__probe_file file = YD__ZERO;
    file.path = path;
    file.is_read_through = is_read_through;
    file.window = file.storage;
    /* Opening a named pipe would otherwise wait for a writer. */
    file.descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file.descriptor < 0) {
        probe->met_shortage = yd__is_shortage(errno);
        yd__error_set_errno(fault, errno, "cannot open it");
        return false;
    }
    bool is_usable = yd__probe_open_file(&file, probe, fault);
    close(file.descriptor);
    return is_usable;
}

bool yd__probe_image(const char *path, yd__probe *probe, yd_error *fault)
{
    return yd__probe_path(path, true, probe, fault);
}

bool yd__probe_header(const char *path, yd__probe *probe, yd_error *fault)
{
    return yd__probe_path(path, false, probe, fault);
}

static bool yd__probe_whole(bool (*walk)(yd__probe_file *, yd_error *), const void *bytes,
                            size_t size)
{
    yd__probe_file file = YD__ZERO;
    yd_error fault;
    yd__probe_in_memory(&file, bytes, size);
    return walk(&file, &fault);
}

bool yd__probe_whole_jpeg(const void *bytes, size_t size)
{
    return yd__probe_whole(yd__probe_jpeg, bytes, size);
}

bool yd__probe_whole_png(const void *bytes, size_t size)
{
    return yd__probe_whole(yd__probe_png, bytes, size);
}
