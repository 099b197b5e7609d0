#include "support/samples.h"

#include "support/test.h"

static const char *const samples[TEST_SAMPLE_KINDS] = {
    /* progressive JPEG */
    "ffd8ffe000104a46494600010100000100010000ffdb004300010101010101010101010101010101010101010101"
    "01010101010101010101010101010101010101010101010101010101010101010101010101010101010101ffdb00"
    "43010101010101010101010101010101010101010101010101010101010101010101010101010101010101010101"
    "0101010101010101010101010101010101010101ffc2001108000a000c03011100021101031101ffc40015000101"
    "00000000000000000000000000000005ffc4001501010100000000000000000000000000000008ffda000c030100"
    "021003100000019f2bdb000fffc40014100100000000000000000000000000000020ffda00080101000105021fff"
    "c40014110100000000000000000000000000000020ffda0008010301013f011fffc4001411010000000000000000"
    "0000000000000020ffda0008010201013f011fffc40014100100000000000000000000000000000020ffda000801"
    "0100063f021fffc40014100100000000000000000000000000000020ffda0008010100013f211fffda000c030100"
    "02000300000010000fffc40014110100000000000000000000000000000020ffda0008010301013f101fffc40014"
    "110100000000000000000000000000000020ffda0008010201013f101fffc4001410010000000000000000000000"
    "0000000020ffda0008010100013f101fffd9",
    /* lossy WebP */
    "524946463e0000005745425056503820320000001002009d012a0c000a0000800825a00274ba01f801fa0003c800"
    "fee4017ffaac43e46087fd6517ff7ba57a43545ff7b24000",
    /* lossless WebP */
    "524946462c000000574542505650384c1f0000002f0b4002100f700aa82bf81e477f008316420104217fcb0c9a29"
    "44f43f445a00",
    /* RGBA PNG */
    "89504e470d0a1a0a0000000d494844520000000c0000000a0806000000802cbffa000000234944415478da63e412"
    "f9c5800cf605583430e0014c0c2402164226526cc3a806620000252604baeb4af9950000000049454e44ae426082",
    /* palette PNG */
    "89504e470d0a1a0a0000000d494844520000000c0000000a0103000000bae22db900000006504c5445c864320a14"
    "fa101d8d300000000274524e53ff00e5b7304a0000000f49444154789c63f8c0c0c4801300001b8400f3b517fc22"
    "0000000049454e44ae426082"};

static int digit(char hex)
{
    return hex <= '9' ? hex - '0' : hex - 'a' + 10;
}

test_bytes test_sample(test_sample_kind kind)
{
    const char *hex = samples[kind];
    const test_bytes file = {(uint8_t *)test_alloc(strlen(hex) / 2, 1), strlen(hex) / 2};
    for (size_t i = 0; i < file.size; i++)
        file.data[i] = (uint8_t)(digit(hex[2 * i]) << 4 | digit(hex[2 * i + 1]));
    return file;
}

static void put(test_bytes *out, const void *bytes, size_t size)
{
    memcpy(out->data + out->size, bytes, size);
    out->size += size;
}

static void put_number(test_bytes *out, size_t number, int size)
{
    for (int i = 0; i < size; i++) out->data[out->size++] = (uint8_t)(number >> 8 * i);
}

/* A field is a tag and one short number. */
static void put_directory(test_bytes *out, const int (*fields)[2], int count)
{
    put(out, "II*\0\x08\0\0\0", 8);
    put_number(out, (size_t)count, 2);
    for (int i = 0; i < count; i++) {
        put_number(out, (size_t)fields[i][0], 2);
        put(out, "\3\0\1\0\0\0", 6);
        put_number(out, (size_t)fields[i][1], 4);
    }
    put_number(out, 0, 4);
}

test_bytes test_encode_tiff(yd__rgb_image image, int orientation)
{
    enum { FIELDS = 9, START = 14 + 12 * FIELDS };
    const int width = image.size.width, height = image.size.height, bytes = 4 * width * height;
    /* Sides, bits, RGB, where the strip starts, orientation, channels, its size, kind of alpha. */
    const int fields[FIELDS][2] = {{256, width}, {257, height}, {258, 8},
                                   {262, 2},     {273, START},  {274, orientation},
                                   {277, 4},     {279, bytes},  {338, 2}};
    test_bytes out = {(uint8_t *)test_alloc((size_t)START + bytes, 1), 0};
    put_directory(&out, fields, FIELDS);
    for (int i = 0; i < width * height; i++) {
        put(&out, image.pixels + 3 * i, 3);
        put_number(&out, 128, 1);
    }
    return out;
}

test_bytes test_turn_webp(test_bytes file, int orientation)
{
    enum { HEADER = 12, EXTENSION = 18, EXIF = 34 };
    const int fields[1][2] = {{274, orientation}};
    test_bytes out = {(uint8_t *)test_alloc(file.size + EXTENSION + EXIF, 1), 0};
    put(&out, "RIFF", 4);
    put_number(&out, file.size + EXTENSION + EXIF - 8, 4);
    put(&out, "WEBPVP8X\x0A\0\0\0\x18\0\0\0\x0B\0\0\x09\0\0", 4 + EXTENSION);
    put(&out, file.data + HEADER, file.size - HEADER);
    put(&out, "EXIF\x1A\0\0\0", 8);
    put_directory(&out, fields, 1);
    return out;
}
