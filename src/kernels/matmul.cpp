// MUL_MAT and MUL_MAT_ID: prepares each token's activations once, groups the tokens by the matrix that they meet, and
// shares the products among threads.
#include <ggml-cpu.h>

#include <algorithm>
#include <vector>

#include "kernels/matmul_kernel.h"
#include "kernels/operator.h"

namespace reprise::kernels {
namespace {

const MatmulKernel* kernel_for(ggml_type type) {
    if (const MatmulKernel* kernel = quantised_kernel(type)) return kernel;
    if (const MatmulKernel* kernel = float_kernel(type)) return kernel;
    return dot_product_kernel(type);
}

// The columns that meet one matrix.
struct Group {
    int64_t matrix;
    Range columns;
};

// The operator's shared memory: [Header][Group; matrices][Column; outputs][prepared activations].
class Plan {
public:
    explicit Plan(const ggml_tensor& op, std::byte* memory = nullptr)
        : op_(op),
          weights_(*op.src[0]),
          input_(*op.src[1]),
          kernel_(*kernel_for(weights_.type)),
          layout_(kernel_.layout(weights_.type, weights_.ne[0])),
          memory_(memory),
          columns_at_(kCacheLine + matrices() * static_cast<int64_t>(sizeof(Group))),
          prepared_at_(round_up(columns_at_ + ggml_nrows(&op) * static_cast<int64_t>(sizeof(Column)), kCacheLine)),
          chunk_stride_(ggml_nrows(&input_) * layout_.chunk_bytes) {}

    size_t bytes() const { return prepared_at_ + layout_.chunks * chunk_stride_; }

    void prepare_columns(Range range) const {
        thread_local Scratch<float> widened;
        const int64_t depth = input_.ne[0];
        for (int64_t column = range.begin; column < range.end; ++column) {
            const int64_t plane = column / input_.ne[1];
            const auto* values =
                row_of<const float>(input_, column % input_.ne[1], plane % input_.ne[2], plane / input_.ne[2]);
            if (input_.type != GGML_TYPE_F32) {
                float* floats = widened.reserve(depth);
                ggml_get_type_traits(input_.type)->to_float(values, floats, depth);
                values = floats;
            }
            kernel_.prepare(weights_.type, {values, static_cast<size_t>(depth)}, prepared(column), chunk_stride_);
        }
    }

    // Sorts the outputs by matrix, with a counting sort, and decides how finely to cut each product.
    void group_columns(int threads) const {
        const std::span<Group> all(groups(), matrices());
        for (int64_t matrix = 0; matrix < matrices(); ++matrix) all[matrix] = {matrix, {}};
        for_each_output([&](int64_t matrix, const Column&) { ++all[matrix].columns.end; });
        int64_t start = 0;
        for (Group& group : all) {
            const int64_t count = group.columns.size();
            group.columns = {start, start};
            start += count;
        }
        for_each_output([&](int64_t matrix, const Column& column) { columns()[all[matrix].columns.end++] = column; });
        const auto unused = std::ranges::remove_if(all, [](const Group& group) { return group.columns.empty(); });
        header() = cut(matrices() - std::ssize(unused), threads);
    }

    int64_t jobs() const { return header().groups * header().row_parts * header().column_parts; }

    const std::byte* first_row_of(int64_t job) const {
        const Piece piece = piece_of(std::min(job, jobs() - 1));
        return piece.weights + piece.rows.begin * weights_.nb[1];
    }

    void run(int64_t job, const std::byte* next_rows) const {
        const Piece piece = piece_of(job);
        if (piece.rows.empty() || piece.columns.empty()) return;
        kernel_.multiply({
            .type = weights_.type,
            .weights = piece.weights,
            .row_stride = weights_.nb[1],
            .depth = weights_.ne[0],
            .rows = piece.rows,
            .next_rows = next_rows,
            .columns = piece.columns,
            .chunk_stride = static_cast<size_t>(chunk_stride_),
        });
    }

private:
    struct Header {
        int64_t groups;
        int64_t row_parts;
        int64_t column_parts;
    };

    struct Piece {
        const std::byte* weights;
        Range rows;
        std::span<const Column> columns;
    };

    Piece piece_of(int64_t job) const {
        const auto [count, row_parts, column_parts] = header();
        const Group& group = groups()[job / (row_parts * column_parts)];
        const Range part = split(group.columns.size(), column_parts, job / row_parts % column_parts);
        return {row_of<const std::byte>(weights_, 0, group.matrix % weights_.ne[2], group.matrix / weights_.ne[2]),
                split(weights_.ne[1], row_parts, job % row_parts, kRowGrain),
                {columns() + group.columns.begin + part.begin, static_cast<size_t>(part.size())}};
    }

    // Many jobs for each thread even out slow cores. Columns are cut only when rows run out, since each part unpacks
    // the weights again.
    Header cut(int64_t used, int threads) const {
        constexpr int64_t kWorkInJob = 1 << 20;  // multiply-adds
        constexpr int64_t kMostJobsForThread = 64;
        constexpr int64_t kFewestColumns = 12;
        const int64_t outputs = ggml_nrows(&op_);
        const int64_t work = weights_.ne[0] * weights_.ne[1] * outputs;
        const int64_t wanted = threads * std::clamp<int64_t>(work / threads / kWorkInJob, 1, kMostJobsForThread);
        const int64_t row_parts = std::min(ceil_div(wanted, used), ceil_div(weights_.ne[1], kRowGrain));
        const int64_t column_parts =
            std::min(ceil_div(threads, used * row_parts), ceil_div(outputs / used, kFewestColumns));
        return {used, row_parts, column_parts};
    }

    template <class Visit>
    void for_each_output(const Visit& visit) const {
        const bool experts = op_.op == GGML_OP_MUL_MAT_ID;
        for (int64_t i3 = 0; i3 < op_.ne[3]; ++i3) {
            for (int64_t i2 = 0; i2 < op_.ne[2]; ++i2) {
                const int64_t first_input = (i3 * input_.ne[2] + i2) * input_.ne[1];
                const int64_t broadcast =
                    experts ? 0
                            : i3 / (op_.ne[3] / weights_.ne[3]) * weights_.ne[2] + i2 / (op_.ne[2] / weights_.ne[2]);
                for (int64_t i1 = 0; i1 < op_.ne[1]; ++i1) {
                    const int64_t matrix = experts ? expert_of(i1, i2) : broadcast;
                    const int64_t input = first_input + (experts ? i1 % input_.ne[1] : i1);
                    visit(matrix, Column{prepared(input), row_of<float>(op_, i1, i2, i3)});
                }
            }
        }
    }

    int64_t expert_of(int64_t choice, int64_t token) const {
        const ggml_tensor& ids = *op_.src[2];
        const int32_t expert = *reinterpret_cast<const int32_t*>(row_of<std::byte>(ids, token) + choice * ids.nb[0]);
        GGML_ASSERT(expert >= 0 && expert < matrices());
        return expert;
    }

    int64_t matrices() const { return weights_.ne[2] * weights_.ne[3]; }
    Header& header() const { return *reinterpret_cast<Header*>(memory_); }
    Group* groups() const { return reinterpret_cast<Group*>(memory_ + kCacheLine); }
    Column* columns() const { return reinterpret_cast<Column*>(memory_ + columns_at_); }
    std::byte* prepared(int64_t column) const { return memory_ + prepared_at_ + column * layout_.chunk_bytes; }

    const ggml_tensor& op_;
    const ggml_tensor& weights_;
    const ggml_tensor& input_;
    const MatmulKernel& kernel_;
    InputLayout layout_;
    std::byte* memory_;
    int64_t columns_at_;
    int64_t prepared_at_;
    int64_t chunk_stride_;
};

// Products come in the same order for every token, so a thread can fetch its first rows of the next while it finishes
// this one. The guess is never read, so it need not be valid memory.
const std::byte* guess_rows_after(const std::byte* rows) {
    constexpr int kBits = 13;
    thread_local std::vector<const std::byte*> successors(size_t{1} << kBits);
    thread_local size_t last = 0;
    successors[last] = rows;
    last = reinterpret_cast<uintptr_t>(rows) * 0x9e3779b97f4a7c15 >> (64 - kBits);
    return successors[last] != nullptr ? successors[last] : rows;
}

bool accepts(const ggml_tensor& op) {
    // ggml runs a hinted product as a fast transform of each row, which is already invariant.
    const bool hadamard = op.op == GGML_OP_MUL_MAT && op.op_params[1] == GGML_HINT_SRC0_IS_HADAMARD;
    return !hadamard && op.type == GGML_TYPE_F32 && kernel_for(op.src[0]->type) != nullptr;
}

void run(ggml_tensor& op, const Worker& worker) {
    const Plan plan(op, worker.shared());
    plan.prepare_columns(worker.share_of(ggml_nrows(op.src[1])));
    if (worker.index() == 0) plan.group_columns(worker.count());
    int64_t last_own_job = 0;
    const std::byte* next_product = nullptr;
    const auto count_jobs = [&] {
        const Range own = worker.share_of(plan.jobs());
        last_own_job = own.end - 1;
        next_product = guess_rows_after(plan.first_row_of(own.begin));
        return plan.jobs();
    };
    worker.distribute(count_jobs, [&](int64_t job) {
        plan.run(job, job == last_own_job ? next_product : plan.first_row_of(job + 1));
    });
}

}  // namespace

constexpr Operator kMatmul = {accepts, run, [](const ggml_tensor& op) { return Plan(op).bytes(); }};

}  // namespace reprise::kernels
