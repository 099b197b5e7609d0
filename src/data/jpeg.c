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
    if (level < 0) yd__jpeg_give_up(decoder);
}

/* Apart from its caller, so that the jump back finds no local that has changed. */
static yd__status yd__jpeg_read(yd__jpeg_reader *reader, const yd__buffer *file,
                                yd__picture *picture, yd__error *err)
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
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = picture->pixels + (size_t)decoder->output_scanline * size.width * 3;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    return YD__OK;
}

yd__status yd__jpeg_decode(const yd__buffer *file, yd__picture *picture, yd__error *err)
{
    yd__jpeg_reader reader = YD__ZERO;
    reader.decoder.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = yd__jpeg_give_up;
    reader.errors.emit_message = yd__jpeg_on_message;
    yd__status status = yd__jpeg_read(&reader, file, picture, err);
    jpeg_destroy_decompress(&reader.decoder);
    return status;
}

#else

yd__status yd__jpeg_decode(const yd__buffer *file, yd__picture *picture, yd__error *err)
{
    (void)file;
    (void)picture;
    (void)err;
    return YD__OK;
}

#endif
