#include "data/jpeg.h"

#ifdef YOLODIST_LIBJPEG

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs it first */

#include <jerror.h>
#include <jpeglib.h>

typedef struct yd__jpeg_reader {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    jmp_buf way_out;
} yd__jpeg_reader;

static void yd__jpeg_give_up(j_common_ptr decoder)
{
    longjmp(((yd__jpeg_reader *)decoder)->way_out, 1);
}

static void yd__jpeg_on_message(j_common_ptr decoder, int level)
{
    if (level < 0) decoder->err->num_warnings++;
}

/* Makes the decoder skip to the part that it needs, and returns that part. The Huffman codes before
 * it must still be read, but none after its last row. */
static yd__window yd__jpeg_narrow(struct jpeg_decompress_struct *decoder, const yd__window *needed)
{
    yd__window part = {0, 0, (int)decoder->output_width, (int)decoder->output_height};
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

/* Apart from its caller, so that the jump back finds no local that has changed. */
static yd__status yd__jpeg_read(yd__jpeg_reader *reader, const yd__buffer *file,
                                const yd__window *needed, yd__picture *picture, yd__error *err)
{
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    if (setjmp(reader->way_out)) {
        yd__picture_free(picture);
        return reader->errors.msg_code == JERR_OUT_OF_MEMORY ? YD__FAIL_MEMORY(err) : YD__OK;
    }
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, (const unsigned char *)file->data, file->size);
    jpeg_read_header(decoder, TRUE);
    decoder->out_color_space = JCS_RGB;
    jpeg_start_decompress(decoder);
    yd__size size = {(int)decoder->output_width, (int)decoder->output_height};
    YD__TRY(yd__picture_create(size, picture, err));
    const yd__window part = yd__jpeg_narrow(decoder, needed);
    while (decoder->output_scanline < (JDIMENSION)(part.y + part.height)) {
        JSAMPROW row =
            picture->pixels + ((size_t)decoder->output_scanline * size.width + part.x) * 3;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    return YD__OK;
}

yd__status yd__jpeg_decode(const yd__buffer *file, const yd__window *needed, yd__picture *picture,
                           bool *is_suspect, yd__error *err)
{
    yd__jpeg_reader reader = YD__ZERO;
    reader.decoder.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = yd__jpeg_give_up;
    reader.errors.emit_message = yd__jpeg_on_message;
    yd__status status = yd__jpeg_read(&reader, file, needed, picture, err);
    *is_suspect = reader.errors.num_warnings > 0;
    jpeg_destroy_decompress(&reader.decoder);
    return status;
}

#else

yd__status yd__jpeg_decode(const yd__buffer *file, const yd__window *needed, yd__picture *picture,
                           bool *is_suspect, yd__error *err)
{
    (void)file;
    (void)needed;
    (void)picture;
    *is_suspect = false;
    (void)err;
    return YD__OK;
}

#endif
