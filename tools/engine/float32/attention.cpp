// Attention. ggml has a kernel for few queries, which rounds them to float16, and another for many.
// This one serves both. Each query has a lane and takes its keys in order, so those that it cannot
// see, and the queries beside it, leave its result the same to the bit.
#include <cfloat>
#include <cmath>

#include "ggml-impl.h"
#include "operations.h"
#include "simd-mappings.h"

namespace rmtui {
namespace {

constexpr int64_t KEYS_AT_ONCE = 8 * ROWS;
constexpr ggml_fp16_t HIDDEN = 0xFC00;  // minus infinity, in a mask

int64_t key_count(const ggml_tensor * node) {
    return node->src[5] ? node->src[5]->ne[0] : node->src[1]->ne[1];
}

int64_t widest_head(const ggml_tensor * node) {
    return round_up(std::max(node->src[1]->ne[0], node->src[2]->ne[0]), LANES);
}

// Up to STRIP queries that read the same head of keys, ordered by token and then by their own head.
class Queries {
  public:
    static size_t scratch_floats(const ggml_tensor * node) {
        return widest_head(node) * (STRIP + std::max<int64_t>(KEYS_AT_ONCE, STRIP)) + key_count(node) * (STRIP + 2);
    }

    Queries(ggml_tensor * node, int64_t sequence, int64_t key_head, int64_t first, float * scratch)
        : node(node), q(node->src[0]), k(node->src[1]), v(node->src[2]), mask(node->src[3]),
          sequence(sequence), key_head(key_head), width(widest_head(node)) {
        const int64_t group = q->ne[2] / k->ne[2];
        count = std::min<int64_t>(STRIP, q->ne[1] * group - first);
        vectors = ceil_div(count, LANES);
        for (int lane = 0; lane < count; lane++) {
            const int64_t token = tokens[lane] = (first + lane) / group;
            const int64_t head = heads[lane] = key_head * group + (first + lane) % group;
            masks[lane] = mask ? row_of<ggml_fp16_t>(mask, token, head % mask->ne[2], sequence % mask->ne[3]) : nullptr;
        }
        strip = scratch;
        rows = strip + width * STRIP;
        scores = rows + width * std::max<int64_t>(KEYS_AT_ONCE, STRIP);
        seen = (int32_t *) (scores + key_count(node) * STRIP);
        some_bias = (uint16_t *) (seen + key_count(node));
        cells = node->src[5] ? row_of<int32_t>(node->src[5], sequence) : nullptr;
    }

    void attend() {
        find_keys();
        read_queries();
        score_keys();
        mix_values();
        write_results();
    }

  private:
    ggml_tensor * node;
    const ggml_tensor * q, * k, * v, * mask;
    const int64_t sequence, key_head, width;
    int count, vectors;
    int64_t tokens[STRIP], heads[STRIP];
    const ggml_fp16_t * masks[STRIP];
    const int32_t * cells;  // where in the cache each column of the mask lies, unless in its own place
    int32_t * seen;         // the columns that any of these queries sees
    int64_t seen_count = 0;
    uint16_t * some_bias;   // by column: not 0 if the mask is not 0 for every query
    float * strip;          // the queries, and later their results, by dimension and lane
    float * rows;           // a few queries, keys, values or results as ggml lays them out
    float * scores;         // by seen key and lane
    Floats highest[VECTORS], total[VECTORS];

    void find_keys() {
        const int64_t columns = key_count(node);
        uint16_t * __restrict biased = some_bias, * __restrict visible = some_bias + columns;
        std::fill_n(biased, columns, 0);
        std::fill_n(visible, columns, !mask);
        for (int lane = 0; mask && lane < count; lane++) {
            if (lane && masks[lane] == masks[lane - 1]) continue;
            const ggml_fp16_t * row = masks[lane];
            for (int64_t column = 0; column < columns; column++) {
                biased[column] |= row[column];
                visible[column] |= row[column] ^ HIDDEN;
            }
        }
        // patches/attention-masks.patch leaves the columns' order there.
        const int32_t * order = mask && mask->extra ? (const int32_t *) mask->extra + sequence % mask->ne[3] * columns : nullptr;
        for (int64_t i = 0; i < columns; i++) {
            const int64_t column = order ? order[i] : i;
            if (visible[column] && !(cells && cells[column] < 0)) seen[seen_count++] = column;
        }
    }

    void read_queries() {
        std::fill_n(rows, vectors * LANES * width, 0.0f);
        const float scale = ggml_get_op_params_f32(node, 0);
        for (int lane = 0; lane < count; lane++) {
            const float * query = row_of<float>(q, tokens[lane], heads[lane], sequence);
            for (int64_t d = 0; d < q->ne[0]; d++) rows[lane * width + d] = query[d] * scale;
        }
        for (int lane = 0; lane < count; lane += LANES) {
            for (int64_t d = 0; d < width; d += LANES) {
                transpose(rows + lane * width + d, width, strip + d * STRIP + lane, STRIP);
            }
        }
    }

    void read_cache(const ggml_tensor * cache, int64_t first, int64_t keys) {
        const ggml_to_float_t widen = widener(cache->type);
        const char * head = row_of(cache, 0, key_head, sequence / (q->ne[3] / cache->ne[3]));
        const auto cell = [&](int64_t i) { return head + (cells ? cells[seen[i]] : seen[i]) * cache->nb[1]; };
        for (int64_t i = 0; i < keys; i++) widen(cell(first + i), rows + i * width, cache->ne[0]);
    }

    void score_keys() {
        std::fill_n(highest, VECTORS, splat(-FLT_MAX));
        for (int64_t first = 0; first < seen_count; first += KEYS_AT_ONCE) {
            const int64_t keys = std::min(KEYS_AT_ONCE, seen_count - first);
            read_cache(k, first, keys);
            for (int64_t key = 0; key < keys; key += ROWS) {
                Tile tile = {strip, {}, {}, k->ne[0], 1, true};
                const int some = std::min<int64_t>(ROWS, keys - key);
                for (int r = 0; r < some; r++) {
                    tile.factors[r] = rows + (key + r) * width;
                    tile.sums[r] = scores + (first + key + r) * STRIP;
                }
                accumulate(tile, some, vectors);
            }
            for (int64_t key = first; key < first + keys; key++) adjust(scores + key * STRIP, seen[key]);
        }
    }

    // Caps and masks the scores of one key, and keeps each query's highest.
    void adjust(float * score, int64_t column) {
        if (const float cap = ggml_get_op_params_f32(node, 2)) {
            for (int lane = 0; lane < count; lane++) score[lane] = cap * std::tanh(score[lane] / cap);
        }
        for (int lane = 0; some_bias[column] && lane < count; lane++) {
            const ggml_fp16_t bias = masks[lane][column];
            score[lane] = bias == HIDDEN ? -INFINITY : score[lane] + GGML_CPU_FP16_TO_FP32(bias);
        }
        for (int i = 0; i < vectors; i++) {
            const Floats value = load(score + i * LANES);
            highest[i] = choose(value > highest[i], value, highest[i]);
        }
    }

    // A sink is a score of each head that takes its share of the weight and has no value.
    void start_totals() {
        float sinks[STRIP];
        std::fill_n(sinks, STRIP, -INFINITY);
        for (int lane = 0; node->src[4] && lane < count; lane++) {
            sinks[lane] = row_of<float>(node->src[4], 0)[heads[lane]];
        }
        for (int i = 0; i < vectors; i++) {
            const Floats sink = load(sinks + i * LANES);
            highest[i] = choose(sink > highest[i], sink, highest[i]);
            total[i] = exp_of_negative(sink - highest[i]);
        }
    }

    void mix_values() {
        start_totals();
        std::fill_n(strip, width * STRIP, 0.0f);
        for (int64_t first = 0; first < seen_count; first += KEYS_AT_ONCE) {
            const int64_t keys = std::min(KEYS_AT_ONCE, seen_count - first);
            float * weights = scores + first * STRIP;
            for (int i = 0; i < vectors; i++) {
                const Floats top = highest[i];
                Floats sum = total[i];
                for (int64_t key = 0; key < keys; key++) {
                    float * place = weights + key * STRIP + i * LANES;
                    const Floats weight = exp_of_negative(load(place) - top);
                    store(place, weight);
                    sum += weight;
                }
                total[i] = sum;
            }
            read_cache(v, first, keys);
            for (int64_t d = 0; d < v->ne[0]; d += ROWS) {
                Tile tile = {weights, {}, {}, keys, width, false};
                const int some = std::min<int64_t>(ROWS, v->ne[0] - d);
                for (int r = 0; r < some; r++) {
                    tile.factors[r] = rows + d + r;
                    tile.sums[r] = strip + (d + r) * STRIP;
                }
                accumulate(tile, some, vectors);
            }
        }
    }

    void write_results() {
        for (int lane = 0; lane < count; lane += LANES) {
            for (int64_t d = 0; d < width; d += LANES) {
                transpose(strip + d * STRIP + lane, STRIP, rows + lane * width + d, width);
            }
        }
        for (int lane = 0; lane < count; lane++) {
            const float sum = total[lane / LANES][lane % LANES], share = sum == 0 ? 0 : 1 / sum;
            float * result = row_of<float>(node, heads[lane], tokens[lane], sequence);
            for (int64_t d = 0; d < v->ne[0]; d++) result[d] = rows[lane * width + d] * share;
        }
    }
};

bool is_attention(const ggml_tensor * node) {
    if (node->op != GGML_OP_FLASH_ATTN_EXT) return false;
    const ggml_tensor * q = node->src[0], * k = node->src[1], * v = node->src[2];
    const bool has_alibi = ggml_get_op_params_f32(node, 1) != 0;  // which no supported family has
    return has_float_rows(q) && has_readable_rows(k) && has_readable_rows(v) && k->ne[2] == v->ne[2] && !has_alibi;
}

void attention(const ggml_compute_params & thread, ggml_tensor * node, float * scratch) {
    const ggml_tensor * q = node->src[0];
    const int64_t key_heads = node->src[1]->ne[2];
    const int64_t strips = ceil_div(q->ne[1] * q->ne[2] / key_heads, STRIP);
    each_task(thread, strips * key_heads * q->ne[3], [&](int64_t task) {
        // Later tokens see more keys, so they go first and the short tasks fill the gaps.
        const int64_t first = (strips - 1 - task % strips) * STRIP, head = task / strips;
        Queries(node, head / key_heads, head % key_heads, first, scratch).attend();
    });
}

}  // namespace

const Operation ATTENTION = {is_attention, Queries::scratch_floats, attention};

}  // namespace rmtui
