/* A convolution unfolds the windows of four pixels into int16 columns, and multiplies that tile by every
 * filter. A max pool's four or two pixels share a tile, so the unpooled output is never stored.
 */
typedef struct {
    window_t window;
    int32_t output_channels, output_zero, depth, pool_height, pool_width;
    /* The bytes in a row of the input and of a window, and the last corner of a window without padding. */
    int32_t row_step, row_size, max_y, max_x;
    const void *weights;
} conv_t;

#if USE_DSP
/* The columns are interleaved, a pair at a time. */
#define COLUMN_STEP 4
#define GET_COLUMN(columns, pixel, depth) ((columns) + (pixel))
{% include "kernels/conv_tile.c" %}
#else
#define COLUMN_STEP 1
#define GET_COLUMN(columns, pixel, depth) ((columns) + (pixel) * ((depth) / 2))
#endif

/* Widens count levels, a positive multiple of 4. */
INLINE void widen_levels(pair_t *column, const uint8_t *levels, int32_t count)
{
    const uint8_t *end = levels + count;
    if (count & 12) {
{% for size in (4, 8) %}
        if (count & {{ size }}) {
{% for i in range(size // 4) %}
            widen_quad(levels + {{ 4 * i }}, column + {{ 2 * i }} * COLUMN_STEP, column + {{ 2 * i + 1 }} * COLUMN_STEP);
{% endfor %}
            levels += {{ size }}, column += {{ size // 2 }} * COLUMN_STEP;
        }
{% endfor %}
        if (levels == end) return;
    }
    ROLLED do {
{% for i in range(4) %}
        widen_quad(levels + {{ 4 * i }}, column + {{ 2 * i }} * COLUMN_STEP, column + {{ 2 * i + 1 }} * COLUMN_STEP);
{% endfor %}
        column += 8 * COLUMN_STEP;
    } while ((levels += 16) != end);
}

INLINE pair_t *pad_column(pair_t *column, pair_t padding, int32_t count)
{
    ROLLED for (; count; count -= 4, column += 2 * COLUMN_STEP) column[0] = column[COLUMN_STEP] = padding;
    return column;
}

/* May copy three bytes too many. */
INLINE void copy_levels(uint8_t *to, const uint8_t *from, int32_t count)
{
#if USE_DSP && defined(__ARM_FEATURE_UNALIGNED)
    ROLLED do __builtin_memcpy(to, from, 4), to += 4, from += 4; while ((count -= 4) > 0);
#else
    ROLLED do count--, to[count] = from[count]; while (count);
#endif
}

/* Unfolds a window that lies inside the input. Unless pixels are whole words, buffer first gathers them. */
KERNEL unfold_interior(const conv_t *layer, const uint8_t *corner, pair_t *column, uint8_t *buffer)
{
    const int32_t row_step = layer->row_step;
    int32_t rows = layer->window.kernel_height, size = layer->row_size;
    if (layer->window.channels & 3) {
        uint8_t *next = buffer;
        ROLLED do copy_levels(next, corner, size), corner += row_step, next += size; while (--rows);
        corner = buffer, rows = 1, size = layer->depth;
    }
    ROLLED do widen_levels(column, corner, size), column += (size >> 1) * COLUMN_STEP, corner += row_step; while (--rows);
}

/* Unfolds the window at (y, x), which overlaps the padding. */
KERNEL unfold_border(const conv_t *layer, const uint8_t *input, int32_t y, int32_t x, pair_t *column, uint8_t *buffer)
{
    const window_t *window = &layer->window;
    const int32_t channels = window->channels, top = y < 0 ? -y : 0, left = x < 0 ? -x : 0;
    const int32_t bottom = y > layer->max_y ? y - layer->max_y : 0, right = x > layer->max_x ? x - layer->max_x : 0;
    int32_t rows = window->kernel_height - top - bottom, gap = (left + right) * channels, size = layer->row_size - gap;
    int32_t before = top * layer->row_size + left * channels, after = bottom * layer->row_size + right * channels;
    const pair_t padding = make_pair(window->input_zero, window->input_zero);
    input += (y + top) * layer->row_step + (x + left) * channels;
    if (channels & 3) {
        const uint32_t zeros = (uint32_t)window->input_zero * 0x01010101u;
        ROLLED for (int32_t i = layer->depth / 4; i--;) ((aliased_uint32_t *)(void *)buffer)[i] = zeros;
        ROLLED for (uint8_t *next = buffer + before; rows--; input += layer->row_step, next += layer->row_size) {
            copy_levels(next, input, size);
            next[size] = next[size + 1] = next[size + 2] = (uint8_t)zeros;
        }
        input = buffer, rows = 1, size = layer->depth, before = after = 0;
    }
    ROLLED do {
        column = pad_column(column, padding, before);
        widen_levels(column, input, size);
        column += (size >> 1) * COLUMN_STEP, input += layer->row_step, before = gap;
    } while (--rows);
    pad_column(column, padding, after);
}

{% set has_pool = calls | selectattr("fused") | rejectattr("residual") | list %}
{% if has_pool %}
KERNEL take_maximum(uint8_t *output, const uint8_t *first, const uint8_t *second, int32_t count)
{
#if USE_DSP
    if (!(((uintptr_t)output | (uintptr_t)first | (uintptr_t)second | (uintptr_t)count) & 3)) {
        ROLLED for (const uint8_t *end = first + count; first != end; first += 4, second += 4, output += 4) {
            uint32_t a = *(const aliased_uint32_t *)(const void *)first, excess;
            __asm__("uqsub8 %0, %1, %2" : "=r"(excess) : "r"(*(const aliased_uint32_t *)(const void *)second), "r"(a));
            *(aliased_uint32_t *)(void *)output = a + excess;
        }
        return;
    }
#endif
    ROLLED for (int32_t i = 0; i < count; i++) output[i] = first[i] > second[i] ? first[i] : second[i];
}

{% endif %}
KERNEL run_conv(const conv_t *layer, const uint8_t *input, uint8_t *output, void *scratch
    {%- if "add" in kernels %}, const add_t *add, const uint8_t *residual{% endif %})
{
    const window_t *window = &layer->window;
    const int32_t depth = layer->depth, channels = layer->output_channels, stride = (channels + 1) & ~1;
    const int32_t pool_size = layer->pool_height * layer->pool_width;
    const int32_t x_step = window->stride_width, y_step = window->stride_height;
    const int32_t x_end = window->output_width * layer->pool_width * x_step - window->padding_left;
    pair_t *columns = (pair_t *)scratch;
    uint8_t *buffer = (uint8_t *)scratch + 8 * depth;
    int32_t y = -window->padding_top, x = -window->padding_left;
    ROLLED for (int32_t left = window->output_height * window->output_width * pool_size; left > 0; left -= 4) {
        const int32_t count = left < 4 ? left : 4;
        const int is_direct = count == 4 && pool_size == 1 && stride == channels{{ " && !add" if "add" in kernels }};
        ROLLED for (int32_t pixel = 0; pixel < count; pixel++) {
            pair_t *column = GET_COLUMN(columns, pixel, depth);
            if ((y | x | (layer->max_y - y) | (layer->max_x - x)) < 0) unfold_border(layer, input, y, x, column, buffer);
            else unfold_interior(layer, input + y * layer->row_step + x * window->channels, column, buffer);
            if (pool_size == 4) {
                /* Down a column of the pool, then up to the top of the next. */
                y += pixel & 1 ? -y_step : y_step;
                if (!(pixel & 1)) continue;
            }
            if ((x += x_step) == x_end) x = -window->padding_left, y += layer->pool_height * y_step;
        }
#if USE_DSP
        multiply_tile(columns, layer->weights, is_direct ? output : buffer, depth, stride, layer->output_zero);
#else
        ROLLED for (int32_t pixel = 0; pixel < count; pixel++) {
            multiply_pixel(GET_COLUMN(columns, pixel, depth), layer->weights,
                           (is_direct ? output : buffer) + pixel * stride, depth, channels, layer->output_zero);
        }
#endif
        if (is_direct) {
            output += 4 * channels;
{% if has_pool %}
        } else if (pool_size > 1) {
            if (pool_size == 4) take_maximum(buffer, buffer, buffer + 2 * stride, 2 * stride);
            ROLLED for (int32_t pixel = 0; pixel < count; pixel += pool_size, output += channels) {
                take_maximum(output, buffer + pixel * stride, buffer + (pixel + 1) * stride, channels);
            }
{% endif %}
        } else {
            /* Without a padding channel, the tile's pixels are contiguous. */
            const int32_t size = stride == channels ? count * channels : channels;
            ROLLED for (const uint8_t *row = buffer; row < buffer + count * stride; row += size + (size & 1), output += size) {
{% if "add" in kernels %}
                if (add) {
                    add_levels(add, row, residual, output, size);
                    residual += size;
                    continue;
                }
{% endif %}
                ROLLED for (int32_t i = 0; i < size; i++) output[i] = row[i];
            }
        }
    }
}
