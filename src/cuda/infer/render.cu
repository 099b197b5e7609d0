/* Augmentation: each thread takes pixels from the resized images all the way to the network's
 * input. */
#include "cuda/runtime/element.cuh"
#include "infer/image/pixel.h"

enum {
    YD__RENDER_GPU_THREADS = 256, /* one per entry of the HSV LUT */
    YD__RENDER_GPU_MIN_BLOCKS =
        4, /* blocks per multiprocessor; left to choose, ptxas spills for more */
    YD__RENDER_GPU_WIDTH =
        64, /* of a block's patch, which is square so that its source is compact */
    YD__RENDER_GPU_HEIGHT = 64
};

struct yd__render_gpu_tables {
    yd__recipe recipe;
    yd__hsv_lut lut;
};

/* Writes a whole pixel, padding included, N elements at a time. */
template <int N, typename T>
YD__ON_DEVICE void yd__render_gpu_store(T *to, int pitch, float r, float g, float b)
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

/* The grid is (quad cell of an image, patch down, patch across). */
template <typename T>
static __global__ void __launch_bounds__(YD__RENDER_GPU_THREADS, YD__RENDER_GPU_MIN_BLOCKS)
    yd__render_gpu_kernel(const yd__recipe *__restrict__ recipes,
                          const uint8_t *__restrict__ pixels, yd__view images, int quad_side)
{
    yd__render_gpu_tables &tables = *(yd__render_gpu_tables *)yd__shared_memory();
    const yd__recipe *recipe = &recipes[blockIdx.x];
    static_assert(sizeof *recipe <= YD__RENDER_GPU_THREADS * sizeof(uint32_t), "a word per thread");
    if (threadIdx.x < sizeof *recipe / sizeof(uint32_t))
        ((uint32_t *)&tables.recipe)[threadIdx.x] = ((const uint32_t *)recipe)[threadIdx.x];
    yd__hsv_lut_fill(&tables.lut, recipe, (int)threadIdx.x);
    __syncthreads();

    const int x = (int)(blockIdx.z * YD__RENDER_GPU_WIDTH + threadIdx.x % YD__RENDER_GPU_WIDTH);
    const int height = images.h / quad_side, width = images.w / quad_side;
    const int top = (int)blockIdx.y * YD__RENDER_GPU_HEIGHT,
              bottom = min(top + YD__RENDER_GPU_HEIGHT, height);
    if (x >= width) return;
    const size_t corner = yd__view_cell_corner(&images, quad_side, (int)blockIdx.x);
    for (int y = top + (int)threadIdx.x / YD__RENDER_GPU_WIDTH; y < bottom;
         y += YD__RENDER_GPU_THREADS / YD__RENDER_GPU_WIDTH) {
        const yd__rgb color = yd__pixel_draw(&tables.recipe, &tables.lut, pixels,
                                             tables.recipe.flip_x ? width - 1 - x : x,
                                             tables.recipe.flip_y ? height - 1 - y : y);
        const float *unit = tables.lut.unit, r = unit[color.r], g = unit[color.g],
                    b = unit[color.b];
        T *to = yd__view_at<T>(images, corner + (size_t)y * images.w + x, 0);
        if (yd__view_is_aligned<T>(images))
            yd__render_gpu_store<yd__pack_lanes<T>>(to, images.pitch, r, g, b);
        else if (yd__view_is_aligned<T>(images, 4))
            yd__render_gpu_store<4>(to, images.pitch, r, g, b);
        else
            yd__render_gpu_store<1>(to, images.pitch, r, g, b);
    }
}

void yd__cuda_render(yd__device *device, const yd__recipe *recipes, const uint8_t *pixels,
                     const yd__view *images, int quad_side)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const dim3 grid(images->n * quad_side * quad_side,
                    YD__CEIL_DIV(images->h / quad_side, YD__RENDER_GPU_HEIGHT),
                    YD__CEIL_DIV(images->w / quad_side, YD__RENDER_GPU_WIDTH));
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "render", yd__render_gpu_kernel<decltype(element)>, grid,
                        YD__RENDER_GPU_THREADS, sizeof(yd__render_gpu_tables), recipes, pixels,
                        *images, quad_side);
    });
}
