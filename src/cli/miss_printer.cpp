#include "cli/miss_printer.h"

#include <common.h>
#include <unicode.h>

#include <ctime>
#include <iomanip>

namespace reprise::cli {
namespace {

using json = common_json;

bool is_control(uint32_t code) {
    const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || reorders;
}

std::string duration(const json& milliseconds) {
    const auto value = milliseconds.get<double>();
    return value < 1000 ? string_format("%.0f ms", value) : string_format("%.1f s", value / 1000);
}

class Printer {
public:
    Printer(std::ostream& out, bool in_color) : out_(out), in_color_(in_color) {}

    void miss(const json& request) {
        const json& why = request.at("why");
        const auto time = request.at("time").get<std::time_t>();
        std::tm parts = {};
        out_ << paint("1", "#" + std::to_string(count(request, "id"))) << "  "
             << std::put_time(localtime_r(&time, &parts), "%T") << "  "
             << paint("1;33", for_terminal(text(why, "text"))) << '\n'
             << "  " << count(request, "memory_n") + count(request, "disk_n") << " of " << count(request, "prompt_n")
             << " tokens reused; " << count(why, "lost_n") << " computed again, in " << duration(why.at("lost_ms"))
             << '\n';
        if (request.contains("excerpt")) diff(request.at("excerpt"));
        out_ << '\n';
    }

    void advice(const json& one) {
        out_ << paint("1;36", "Advice: ") << for_terminal(text(one, "text")) << "\n  So far: " << count(one, "misses")
             << " misses, " << count(one, "lost_n") << " tokens, " << duration(one.at("lost_ms")) << ".\n\n";
    }

    void totals(const json& all) {
        out_ << count(all, "misses") << " of " << count(all, "requests") << " requests missed, which cost "
             << duration(all.at("lost_ms")) << ". The cache saved about " << duration(all.at("saved_ms")) << ".\n";
    }

private:
    static size_t count(const json& object, const char* name) { return object.at(name).get<size_t>(); }
    static std::string text(const json& object, const char* name) { return object.at(name).get<std::string>(); }
    static std::vector<std::string> lines(const std::string& text) { return string_split<std::string>(text, '\n'); }

    std::string paint(const std::string& style, const std::string& text) const {
        return in_color_ && !text.empty() ? "\033[" + style + "m" + text + "\033[0m" : text;
    }

    void context(const std::string& line) { out_ << "    " << paint("2", for_terminal(line)) << '\n'; }

    void diff(const json& excerpt) {
        constexpr size_t kContextLines = 2;
        const std::vector<std::string> before = lines(text(excerpt, "before"));
        for (size_t i = before.size() - std::min(before.size(), kContextLines + 1); i + 1 < before.size(); ++i)
            context(before[i]);
        side("-", "31", before.back(), excerpt.at("was"));
        side("+", "32", before.back(), excerpt.at("now"));
        const std::vector<std::string> after = lines(text(excerpt.at("now"), "after"));
        for (size_t i = 1; i < std::min(after.size(), kContextLines + 1); ++i) context(after[i]);
    }

    void side(const std::string& sign, const std::string& color, const std::string& start, const json& version) {
        const std::vector<std::string> changed = lines(text(version, "changed"));
        for (size_t i = 0; i < changed.size(); ++i) {
            out_ << "  " << paint(color, sign + " " + (i == 0 ? for_terminal(start) : ""))
                 << paint("1;7;" + color, for_terminal(changed[i]));
            if (i + 1 == changed.size()) out_ << paint(color, for_terminal(lines(text(version, "after")).front()));
            out_ << '\n';
        }
    }

    std::ostream& out_;
    bool in_color_;
};

}  // namespace

std::string for_terminal(std::string_view text) {
    std::string safe;
    for (size_t at = 0; at < text.size();) {
        const utf8_parse_result next = common_parse_utf8_codepoint(text, at);
        const bool is_valid = next.status == utf8_parse_result::SUCCESS;
        const size_t length = is_valid ? next.bytes_consumed : 1;
        safe += is_valid && !is_control(next.codepoint) ? std::string(text.substr(at, length))
                                                        : string_format("\\u%04x", is_valid ? next.codepoint : 0xfffd);
        at += length;
    }
    return safe;
}

void print_misses(std::ostream& out, const json& report, bool in_color) {
    Printer printer(out, in_color);
    const json& misses = report.at("misses");
    for (size_t index = misses.size(); index-- > 0;) printer.miss(misses.at(index));
    for (const json& advice : report.at("advice")) printer.advice(advice);
    printer.totals(report.at("totals"));
}

}  // namespace reprise::cli
