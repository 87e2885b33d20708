#include "cache/records.h"

#include <algorithm>

namespace reprise::cache {

using store::RecordType;

void write_keys(store::RecordWriter& file, size_t first, KeySpan keys) {
    file.write({RecordType::keys, 0, first}, std::as_bytes(keys));
}

void write_rows(store::RecordWriter& file, const Rows& rows) {
    file.write({RecordType::rows, static_cast<uint32_t>(rows.count), rows.first}, rows.bytes.bytes());
}

void write_snapshot(store::RecordWriter& file, const Snapshot& snapshot) {
    file.write({RecordType::snapshot, static_cast<uint32_t>(snapshot.role), snapshot.position}, snapshot.state.bytes());
}

Rows rows_from(const Rows& rows, size_t first) {
    if (first <= rows.first) return rows;
    const size_t skipped = rows.bytes.size / rows.count * (first - rows.first);
    return {first, rows.end() - first, rows.bytes.slice(skipped, rows.bytes.size - skipped)};
}

RecordLoader::RecordLoader(PrefixCache& cache, const Scope& scope, KeySpan keys)
    : cache_(cache), keys_(keys), end_(keys.size()), cursor_(cache.open(scope, keys)) {}

void RecordLoader::load(store::RecordReader& file, const store::RecordHead& head) {
    if (head.type == RecordType::rows && head.size == head.detail * cache_.shape().row_bytes) {
        load_rows(file, head);
    } else if (head.type == RecordType::snapshot && head.detail <= static_cast<uint32_t>(Role::branch)) {
        load_snapshot(file, head);
    } else {
        throw store::DamagedFile("it holds a record that does not fit this model");
    }
}

void RecordLoader::load_rows(store::RecordReader& file, const store::RecordHead& head) {
    file.read_payload(payload_);
    if (head.position > position()) return;
    const size_t end = std::min(end_, head.position + head.detail);
    if (end <= position()) return;
    cache_.append(cursor_, keys_.subspan(position(), end - position()),
                  [&](size_t first, size_t, std::span<std::byte> rows) {
                      const size_t offset = (first - head.position) * cache_.shape().row_bytes;
                      std::ranges::copy(std::span(payload_).subspan(offset, rows.size()), rows.begin());
                  });
}

void RecordLoader::load_snapshot(store::RecordReader& file, const store::RecordHead& head) {
    const auto role = static_cast<Role>(head.detail);
    const auto state =
        head.position <= position() ? cache_.reserve_snapshot(head.size, role, head.position) : std::nullopt;
    if (!state) return file.read_payload(payload_);
    file.read_payload(state->bytes());
    cache_.add_snapshot(cursor_, {head.position, *state, role});
}

}  // namespace reprise::cache
