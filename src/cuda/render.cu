/* Augmentation: each thread takes pixels from the resized images all the way to the network's
 * input. */
#include "cuda/element.cuh"
#include "cuda/ops.cuh"
#include "data/pixel.h"

enum {
    YD__DRAW_THREADS = 256, /* one per entry of the palette */
    YD__DRAW_WIDTH = 64,    /* of a block's patch, which is square so that its source is compact */
    YD__DRAW_HEIGHT = 64
};

struct yd__draw_tables {
    yd__recipe recipe;
    yd__palette palette;
};

/* (x, y) is the pixel before any flip. */
YD__ON_DEVICE yd__rgb yd__draw_pixel(const yd__draw_tables &tables, const uint8_t *pixels, int x,
                                     int y)
{
    const yd__recipe &recipe = tables.recipe;
    const auto sample = [&](const yd__scene *scene) {
        return yd__pixel_sample(scene, pixels, yd__pixel_position(scene, x, y));
    };
    yd__rgb color = sample(&recipe.scenes[0]);
    if (recipe.scene_count > 1)
        color = yd__pixel_mix(color, sample(&recipe.scenes[1]), recipe.first_share);
    return recipe.recolor ? yd__pixel_recolor(&tables.palette, color) : color;
}

/* Writes a whole pixel, padding included, N elements at a time. */
template <int N, typename T>
YD__ON_DEVICE void yd__draw_store(T *to, int pitch, float r, float g, float b)
{
    if constexpr (N < YD__IMAGE_CHANNELS) {
        for (int c = 0; c < pitch; c++)
            to[c] = yd__from_float<T>(c == 0 ? r : c == 1 ? g : c == 2 ? b : 0);
    } else {
        const float values[N] = {r, g, b};
        yd__store_floats(to, values);
        for (int c = N; c < pitch; c += N) yd__store_pack(to + c, yd__pack<T, N>{});
    }
}

/* The grid is (image, patch down, patch across). */
template <typename T>
static __global__ void __launch_bounds__(YD__DRAW_THREADS)
    yd__draw_kernel(const yd__recipe *__restrict__ recipes, const uint8_t *__restrict__ pixels,
                    yd__view images)
{
    yd__draw_tables &tables = *(yd__draw_tables *)yd__shared_memory();
    const yd__recipe *recipe = &recipes[blockIdx.x];
    static_assert(sizeof *recipe <= YD__DRAW_THREADS * sizeof(uint32_t), "a word per thread");
    if (threadIdx.x < sizeof *recipe / sizeof(uint32_t))
        ((uint32_t *)&tables.recipe)[threadIdx.x] = ((const uint32_t *)recipe)[threadIdx.x];
    yd__palette_fill(&tables.palette, recipe, (int)threadIdx.x);
    __syncthreads();

    const int x = (int)(blockIdx.z * YD__DRAW_WIDTH + threadIdx.x % YD__DRAW_WIDTH);
    const int top = (int)blockIdx.y * YD__DRAW_HEIGHT,
              bottom = min(top + YD__DRAW_HEIGHT, images.h);
    if (x >= images.w) return;
    for (int y = top + (int)threadIdx.x / YD__DRAW_WIDTH; y < bottom;
         y += YD__DRAW_THREADS / YD__DRAW_WIDTH) {
        const yd__rgb color =
            yd__draw_pixel(tables, pixels, tables.recipe.flip_x ? images.w - 1 - x : x,
                           tables.recipe.flip_y ? images.h - 1 - y : y);
        const float *unit = tables.palette.unit, r = unit[color.r], g = unit[color.g],
                    b = unit[color.b];
        T *to = yd__view_at<T>(images, ((size_t)blockIdx.x * images.h + y) * images.w + x, 0);
        if (yd__view_is_aligned<T>(images))
            yd__draw_store<yd__pack_lanes<T>>(to, images.pitch, r, g, b);
        else if (yd__view_is_aligned<T>(images, 4))
            yd__draw_store<4>(to, images.pitch, r, g, b);
        else
            yd__draw_store<1>(to, images.pitch, r, g, b);
    }
}

void yd__cuda_render(yd__device *device, const yd__recipe *recipes, const uint8_t *pixels,
                     const yd__view *images)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const dim3 grid(images->n, YD__CEIL_DIV(images->h, YD__DRAW_HEIGHT),
                    YD__CEIL_DIV(images->w, YD__DRAW_WIDTH));
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "render", yd__draw_kernel<decltype(element)>, grid, YD__DRAW_THREADS,
                        sizeof(yd__draw_tables), recipes, pixels, *images);
    });
}
