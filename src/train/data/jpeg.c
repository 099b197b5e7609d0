#include "train/data/codecs.h"

#include "train/data/jpeg_huffman.h"

#ifdef YOLODIST_LIBJPEG

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs it first */

#include <jerror.h>
#include <jpeglib.h>

typedef struct yd__jpeg_reader {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    jmp_buf on_error;
    bool lacks_pixels, lacks_end;
} yd__jpeg_reader;

static void yd__jpeg_error_exit(j_common_ptr decoder)
{
    longjmp(((yd__jpeg_reader *)decoder)->on_error, 1);
}

/* The other warnings, such as those about stray bytes, leave the pixels correct. */
static void yd__jpeg_on_message(j_common_ptr decoder, int level)
{
    yd__jpeg_reader *reader = (yd__jpeg_reader *)decoder;
    const int code = level < 0 ? decoder->err->msg_code : JMSG_NOMESSAGE;
    reader->lacks_end |= code == JWRN_JPEG_EOF;
    reader->lacks_pixels |= code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                            code == JWRN_MUST_RESYNC || code == JWRN_BOGUS_PROGRESSION;
}

static void yd__jpeg_prepare(yd__jpeg_reader *reader)
{
    reader->decoder.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = yd__jpeg_error_exit;
    reader->errors.emit_message = yd__jpeg_on_message;
}

static void yd__jpeg_read_header(yd__jpeg_reader *reader, const char *bytes, size_t size)
{
    jpeg_create_decompress(&reader->decoder);
    jpeg_mem_src(&reader->decoder, (const unsigned char *)bytes, size);
    jpeg_read_header(&reader->decoder, TRUE);
}

/* For a file of several scans this reads them all. libjpeg gives no warning if such a file ends
 * between two scans, so missing components and coefficients are looked for here. */
static void yd__jpeg_start(yd__jpeg_reader *reader)
{
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    decoder->out_color_space = JCS_RGB;
    jpeg_start_decompress(decoder);
    for (int i = 0; i < decoder->num_components; i++) {
        reader->lacks_pixels |= decoder->comp_info[i].quant_table == NULL;
        for (int k = 0; reader->lacks_end && decoder->coef_bits && k < DCTSIZE2; k++)
            reader->lacks_pixels |= decoder->coef_bits[i][k] != 0;
    }
}

/* Makes the decoder skip to the part that it needs, and returns that part. The Huffman codes before
 * it must still be read, but none after its last row. */
static yd__rect yd__jpeg_crop(struct jpeg_decompress_struct *decoder, const yd__rect *needed)
{
    yd__rect part = {0, 0, (int)decoder->output_width, (int)decoder->output_height};
#if LIBJPEG_TURBO_VERSION_NUMBER >= 2001000 /* earlier ones skip wrongly */
    if (!needed || jpeg_has_multiple_scans(decoder) || needed->x + needed->width > part.width ||
        needed->y + needed->height > part.height)
        return part;
    /* Colour is interpolated, so the pixels at a cut differ. */
    const int margin = 2 * decoder->max_h_samp_factor + 2;
    JDIMENSION left = (JDIMENSION)YD__MAX(needed->x - margin, 0);
    JDIMENSION width = (JDIMENSION)YD__MIN(needed->x + needed->width + margin, part.width) - left;
    jpeg_crop_scanline(decoder, &left, &width);
    jpeg_skip_scanlines(decoder, (JDIMENSION)needed->y);
    part = *needed;
    part.x = (int)left;
    part.width = (int)width;
#else
    (void)needed;
#endif
    return part;
}

/* A function of its own, so that longjmp cannot clobber its caller's locals. */
static yd_status yd__jpeg_read(yd__jpeg_reader *reader, const yd__buffer *file,
                               const yd__rect *needed, yd__rgb_image *image, yd_error *err)
{
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    if (setjmp(reader->on_error)) {
        yd__image_free(image);
        return reader->errors.msg_code == JERR_OUT_OF_MEMORY ? YD__FAIL_MEMORY(err) : YD_OK;
    }
    yd__jpeg_read_header(reader, file->data, file->size);
    yd__jpeg_start(reader);
    yd__size size = {(int)decoder->output_width, (int)decoder->output_height};
    YD__TRY(yd__image_create(size, image, err));
    const yd__rect part = yd__jpeg_crop(decoder, needed);
    while (decoder->output_scanline < (JDIMENSION)(part.y + part.height)) {
        JSAMPROW row = image->pixels + ((size_t)decoder->output_scanline * size.width + part.x) * 3;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    return YD_OK;
}

yd_status yd__jpeg_decode(const yd__buffer *file, const yd__rect *needed, yd__data_rules rules,
                          yd__rgb_image *image, yd_error *err)
{
    yd__jpeg_reader reader = YD__ZERO;
    yd__jpeg_prepare(&reader);
    const yd_status status = yd__jpeg_read(&reader, file, needed, image, err);
    jpeg_destroy_decompress(&reader.decoder);
    if (!image->pixels || !reader.lacks_pixels) return status;
    if (rules == YD__DATA_RULES_1 && !reader.lacks_end) return YD_OK;
    yd__image_free(image);
    return YD__FAIL(err, YD_ERR_INPUT, YD__JPEG_LACKS_PIXELS);
}

/* Decodes at an eighth of the size, which leaves little work besides the Huffman decoding. */
static yd_status yd__jpeg_read_small(yd__jpeg_reader *reader, const yd__buffer *file, size_t size,
                                     yd_error *err)
{
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    if (setjmp(reader->on_error)) {
        char reason[JMSG_LENGTH_MAX];
        if (reader->errors.msg_code == JERR_OUT_OF_MEMORY) return YD__FAIL_MEMORY(err);
        if (reader->lacks_end) return YD__FAIL(err, YD_ERR_INPUT, "the JPEG is cut short");
        reader->errors.format_message((j_common_ptr)decoder, reason);
        return YD__FAIL(err, YD_ERR_INPUT, "the JPEG is damaged: %s", reason);
    }
    yd__jpeg_read_header(reader, file->data, size);
    if (decoder->num_components == 4) return yd__jpeg_huffman_check(file->data, file->size, err);
    decoder->scale_num = 1;
    decoder->scale_denom = 8;
    yd__jpeg_start(reader);
    JSAMPARRAY row = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE,
                                                decoder->output_width * 3, 1);
    while (decoder->output_scanline < decoder->output_height && !reader->lacks_pixels)
        jpeg_read_scanlines(decoder, row, 1);
    return reader->lacks_pixels ? YD__FAIL(err, YD_ERR_INPUT, YD__JPEG_LACKS_PIXELS) : YD_OK;
}

yd_status yd__jpeg_check(const yd__buffer *file, yd_error *err)
{
    /* An interrupted download may be padded with zeros, which would decode as valid data. */
    size_t size = file->size;
    while (size >= 2 && file->data[size - 1] == 0 && file->data[size - 2] == 0) size--;
    yd__jpeg_reader reader = YD__ZERO;
    yd__jpeg_prepare(&reader);
    const yd_status status = yd__jpeg_read_small(&reader, file, size, err);
    jpeg_destroy_decompress(&reader.decoder);
    return status;
}

#else

yd_status yd__jpeg_check(const yd__buffer *file, yd_error *err)
{
    return yd__jpeg_huffman_check(file->data, file->size, err);
}

yd_status yd__jpeg_decode(const yd__buffer *file, const yd__rect *needed, yd__data_rules rules,
                          yd__rgb_image *image, yd_error *err)
{
    (void)file;
    (void)needed;
    (void)rules;
    (void)image;
    (void)err;
    return YD_OK;
}

#endif
