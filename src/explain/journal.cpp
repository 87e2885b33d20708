#include "explain/journal.h"

#include <algorithm>

namespace reprise::explain {
namespace {

bool goes_on_from(const Sent& now, const Sent& was) {
    if (now.adapters != was.adapters) return false;
    const size_t shared = now.shares(was);
    const bool is_next_turn = was.outline.is_chat() && now.outline.messages.size() > was.outline.messages.size() &&
                              shared + std::min(kAnswerHeader, was.prompt / 2) >= was.prompt;
    return shared == was.keys.size() || is_next_turn;
}

}  // namespace

void Totals::add(const Record& record) {
    constexpr size_t kLongEnough = 32;
    requests += 1;
    misses += record.diagnosis && record.diagnosis->is_miss() ? 1 : 0;
    reused += record.from_memory + record.from_disk;
    computed += record.computed;
    lost += record.lost();
    seconds_lost += record.seconds_lost();
    if (record.computed < kLongEnough && timed > 0) return;
    timed += record.computed;
    seconds_timed += record.seconds_computing;
}

// Hits go first, so that a run of them does not push out the misses that someone will come to look for.
bool Journal::Book::drop_oldest_record() {
    const auto is_miss = [](const Record& record) { return record.diagnosis && record.diagnosis->is_miss(); };
    const bool has_many_misses = std::ranges::count_if(records, is_miss) * 4 > std::ssize(records);
    const auto oldest = std::find_if(records.rbegin(), records.rend(), [&](const Record& record) {
        return record.has_ended() && (has_many_misses || !is_miss(record));
    });
    if (oldest == records.rend()) return false;
    records.erase(std::next(oldest).base());
    return true;
}

void Journal::Book::count_bytes() {
    constexpr size_t kFixed = 8192;  // the containers, the owner's name and the advice
    constexpr size_t kRecord = sizeof(Record) + sizeof(Diagnosis) + 512;
    bytes = kFixed;
    for (const auto& [sent, size] : prompts) bytes += size;
    for (const Record& record : records)
        bytes += kRecord + (record.diagnosis && record.diagnosis->excerpt ? record.diagnosis->excerpt->bytes() : 0);
}

std::optional<Advice> Journal::write(const Scope& owner, Record& record) {
    const std::scoped_lock lock(mutex_);
    Book& book = open(owner);
    if (record.id == 0) record.id = book.last_id + 1;
    book.last_id = std::max(book.last_id, record.id);
    const auto known = std::ranges::find(book.records, record.id, &Record::id);
    known != book.records.end() ? void(*known = record) : book.records.push_front(record);
    if (!record.has_ended()) return std::nullopt;

    book.totals.add(record);
    std::optional<Advice> advice =
        record.diagnosis ? book.adviser.note(*record.diagnosis, record.lost(), record.seconds_lost()) : std::nullopt;
    while (book.records.size() > kMostRecords && book.drop_oldest_record()) {
    }
    book.count_bytes();
    trim();
    return advice;
}

void Journal::remember(const Scope& owner, std::shared_ptr<const Sent> sent) {
    const size_t bytes = sent->bytes();
    if (bytes > budget_ / 2) return;
    const std::scoped_lock lock(mutex_);
    Book& book = open(owner);
    std::erase_if(book.prompts, [&](const auto& was) { return goes_on_from(*sent, *was.first); });
    book.prompts.emplace_front(std::move(sent), bytes);
    if (book.prompts.size() > kMostPrompts) book.prompts.pop_back();
    book.count_bytes();
    trim();
}

size_t Journal::add_demand(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    return (demand_ += bytes) - bytes;
}

std::vector<std::shared_ptr<const Sent>> Journal::prompts(const Scope& owner) const {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<const Sent>> all;
    if (const auto book = books_.find(owner); book != books_.end()) {
        for (const auto& [sent, bytes] : book->second.prompts) all.push_back(sent);
    }
    return all;
}

Overview Journal::overview(const Scope& owner) const {
    const std::scoped_lock lock(mutex_);
    const auto found = books_.find(owner);
    if (found == books_.end()) return {};
    const Book& book = found->second;
    return {{book.records.begin(), book.records.end()}, book.adviser.due(), book.totals};
}

size_t Journal::bytes() const {
    const std::scoped_lock lock(mutex_);
    return sum_of_bytes();
}

Journal::Book& Journal::open(const Scope& owner) {
    if (books_.size() >= kMostOwners && !books_.contains(owner))
        books_.erase(std::ranges::min_element(books_, {}, [](const auto& book) { return book.second.last_used; }));
    Book& book = books_[owner];
    book.last_used = ++clock_;
    return book;
}

// From whoever has most, so that a busy owner cannot push out a quiet one's.
void Journal::trim() {
    while (sum_of_bytes() > budget_) {
        const auto largest = std::ranges::max_element(books_, {}, [](const auto& book) { return book.second.bytes; });
        Book& book = largest->second;
        if (!book.prompts.empty()) {
            book.prompts.pop_back();
        } else if (!book.drop_oldest_record()) {
            books_.erase(largest);
            continue;
        }
        book.count_bytes();
    }
}

size_t Journal::sum_of_bytes() const {
    size_t sum = 0;
    for (const auto& [owner, book] : books_) sum += book.bytes;
    return sum;
}

}  // namespace reprise::explain
