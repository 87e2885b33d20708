// `reprise cache`: looks after the disk tier. It is safe beside running servers.
#include <json.h>

#include <ctime>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "cli/cache_why.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "store/disk_store.h"

namespace reprise::cli {
namespace {

using store::DiskStore;

constexpr const char* kUsage = R"(usage: reprise cache ACTION [--cache-dir DIR] [--json]

  list    the conversations on disk, the most recent first
  stats   how much there is
  check   read everything and drop what is damaged; exits with 1 if anything was
  prune   drop the least recently used down to --cache-disk MIB, or all not used for --older-than DAYS
  clear   drop everything
  why     a running server's latest misses [--url URL] [--api-key KEY] [--cache-salt SALT] [-n COUNT] [--color WHEN]
)";

struct Options {
    std::string action;
    std::filesystem::path folder = default_cache_dir();
    bool as_json = false;
    std::optional<size_t> budget;
    std::optional<DiskStore::Time> cutoff;
};

DiskStore::Time days_ago(const std::string& value) {
    const size_t days = parse_count("--older-than", value, "days");
    if (days > UINT16_MAX) throw std::invalid_argument("--older-than takes at most 65535 days");
    return std::chrono::time_point_cast<DiskStore::Time::duration>(std::chrono::system_clock::now()) -
           std::chrono::days(days);
}

Options parse(const Arguments& arguments) {
    Options options;
    for (ArgumentReader reader(arguments); reader.next();) {
        const std::string& word = reader.word();
        if (word == "--json") {
            options.as_json = true;
        } else if (word == "--cache-dir") {
            options.folder = reader.value();
        } else if (word == "--cache-disk") {
            options.budget = parse_mebibytes(word, reader.value());
        } else if (word == "--older-than") {
            options.cutoff = days_ago(reader.value());
        } else if (word == "--help" || word == "-h" || (options.action.empty() && !word.starts_with('-'))) {
            options.action = word;
        } else {
            throw std::invalid_argument("unexpected " + word + "; see reprise cache --help");
        }
    }
    if ((options.action == "prune") != (options.budget || options.cutoff)) {
        throw std::invalid_argument("prune, and only prune, takes --cache-disk MIB or --older-than DAYS");
    }
    return options;
}

std::string in_utc(DiskStore::Time time) {
    const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
    std::tm parts = {};
    std::ostringstream text;
    text << std::put_time(gmtime_r(&seconds, &parts), "%FT%TZ");
    return text.str();
}

void list(DiskStore& disk, const Options& options) {
    common_json all = common_json::array();
    if (!options.as_json) std::cout << "ID              TOKENS  LAST USED             MODEL\n";
    for (const DiskStore::Conversation& one : disk.conversations()) {
        const std::string id = one.tip.substr(0, 12);
        all.push_back({{"id", id}, {"tokens", one.tokens}, {"last_used", in_utc(one.used)}, {"model", one.model}});
        // As a JSON string, so that no file name can send the terminal a control sequence.
        if (!options.as_json)
            std::cout << id << std::setw(10) << one.tokens << "  " << in_utc(one.used) << "  "
                      << common_json(one.model).dump_safe() << '\n';
    }
    if (options.as_json) std::cout << all.dump_safe() << '\n';
}

void print(const common_json& report, const Options& options) {
    if (options.as_json) {
        std::cout << report.dump_safe() << '\n';
        return;
    }
    for (const auto& item : report.items())
        std::cout << std::left << std::setw(15) << item.key() << item.value().dump_safe() << '\n';
}

}  // namespace

int manage_cache(const Arguments& arguments) {
    if (!arguments.empty() && arguments.front() == "why")
        return explain_misses({arguments.begin() + 1, arguments.end()});
    const Options options = parse(arguments);
    DiskStore disk(options.folder, [](const std::string& message) { std::cerr << message << '\n'; });
    common_json report = {{"folder", options.folder.string()}};
    size_t damaged = 0;
    if (options.action == "list") {
        list(disk, options);
        return 0;
    }
    if (options.action == "check") {
        report["damaged"] = damaged = disk.check();
    } else if (options.action == "prune" || options.action == "clear") {
        const size_t before = disk.totals().bytes;
        options.action == "clear"
            ? disk.clear()
            : disk.prune(options.budget.value_or(SIZE_MAX), options.cutoff.value_or(DiskStore::Time()));
        report["freed_bytes"] = before - std::min(before, disk.totals().bytes);
    } else if (options.action != "stats") {
        const bool asked = options.action.starts_with('-');
        (asked ? std::cout : std::cerr) << kUsage;
        return asked ? 0 : 2;
    }
    const DiskStore::Totals totals = disk.totals();
    report["bytes"] = totals.bytes;
    report["tokens"] = totals.tokens;
    report["conversations"] = disk.conversations().size();
    report["snapshots"] = totals.snapshots;
    print(report, options);
    return damaged > 0 ? 1 : 0;
}

}  // namespace reprise::cli
