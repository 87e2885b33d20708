// `reprise complete`: the text goes to standard output, and everything else to standard error.
#include <log.h>
#include <unistd.h>

#include <iostream>
#include <iterator>
#include <utility>

#include "chat/settings.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/progress_bar.h"
#include "cli/prompt_cache.h"
#include "cli/runtime.h"

namespace reprise::cli {
namespace {

constexpr const char* kUsage =
    "usage: reprise complete -m MODEL.gguf [-p TEXT | -f FILE] [FLAGS]\n\n"
    "A model with a chat template holds a conversation, a line of standard input at a time; -st stops after one turn.\n"
    "With -no-cnv the prompt is continued as it stands, and comes from standard input if it is not given.";

std::string all_of_standard_input() {
    std::string text = as_typed({std::istreambuf_iterator<char>(std::cin), {}});
    if (text.ends_with('\n')) text.pop_back();  // as -f does
    return text;
}

class Completer {
public:
    explicit Completer(Flags& flags) : params_(flags.params), runtime_(flags), file_(params_, runtime_.engine) {}

    int run() {
        const bool converses = params_.conversation_mode == COMMON_CONVERSATION_MODE_AUTO
                                   ? runtime_.renderer.model_has_template()
                                   : params_.conversation_mode == COMMON_CONVERSATION_MODE_ENABLED;
        catch_interrupts();
        converses ? converse() : continue_text();
        if (interrupted()) return 130;
        return file_.failed() ? 1 : 0;
    }

private:
    void continue_text() {
        if (!params_.system_prompt.empty())
            throw std::invalid_argument("a system prompt needs conversation mode; add -cnv");
        const std::string text =
            params_.prompt.empty() && isatty(STDIN_FILENO) == 0 ? all_of_standard_input() : params_.prompt;
        chat::Tokenized prompt = text.empty() && !file_.keys().empty() ? chat::Tokenized{file_.keys()}
                                                                       : runtime_.renderer.tokenize(Scope(), text);
        std::string echo;
        if (params_.display_prompt) {
            for (const Key key : prompt.keys)
                echo +=
                    common_token_to_piece(&runtime_.model.vocabulary(), static_cast<llama_token>(key), params_.special);
        }
        answer(request_for(std::move(prompt)), echo);
    }

    void converse() {
        common_json messages = common_json::array();
        if (!params_.system_prompt.empty())
            messages.push_back({{"role", "system"}, {"content", params_.system_prompt}});
        std::string text = params_.prompt;
        if (text.empty() && params_.single_turn && isatty(STDIN_FILENO) == 0) text = all_of_standard_input();
        while (!interrupted() && (!text.empty() || read_turn(text))) {
            messages.push_back({{"role", "user"}, {"content", std::exchange(text, {})}});
            chat::Rendered rendered = runtime_.renderer.render({{"messages", messages}});
            engine::Request request = request_for(runtime_.renderer.tokenize(Scope(), rendered));
            constrain(request, rendered);
            messages.push_back(rendered.session.finish(answer(std::move(request), "")).to_json_oaicompat());
            if (params_.single_turn) return;
        }
    }

    // False at the end of the input. A line that ends in a backslash goes on.
    static bool read_turn(std::string& text) {
        for (std::string line; text.empty() || text.ends_with('\\');) {
            common_log_flush(common_log_main());
            if (isatty(STDIN_FILENO) != 0) std::cerr << (text.empty() ? "\n> " : "  ");
            if (!std::getline(std::cin, line)) break;
            if (!text.empty()) text.back() = '\n';
            text += as_typed(line);
        }
        return !text.empty();
    }

    engine::Request request_for(chat::Tokenized prompt) const {
        engine::Request request = {
            {Scope(), std::move(prompt.keys), std::move(prompt.message_starts)}, params_.sampling, params_.antiprompt};
        if (params_.n_predict >= 0) request.max_tokens = params_.n_predict;
        request.longest_draft = params_.speculative.draft.n_max;
        request.show_special = params_.special;
        return request;
    }

    void constrain(engine::Request& request, const chat::Rendered& rendered) const {
        task_params settings =
            chat::parse_settings(runtime_.model.vocabulary(), params_, rendered.settings, rendered.session);
        request.sampling = std::move(settings.sampling);
        request.stops = std::move(settings.antiprompt);
    }

    // Prints `echo`, once the prompt is computed, and then the answer.
    common_chat_input answer(engine::Request request, const std::string& echo) {
        Keys keys = request.prompt.keys;
        engine::Ticket ticket = runtime_.engine.submit({std::move(request)});
        ProgressBar bar("tokens");
        common_chat_input text;
        size_t printed = 0;
        while (!interrupted()) {
            const std::optional<engine::Event> event = ticket.next(std::chrono::milliseconds(50));
            if (!event) continue;
            if (const auto* failure = std::get_if<engine::Failed>(&event->what))
                throw std::runtime_error(failure->message);
            if (const auto* progress = std::get_if<engine::Progress>(&event->what)) {
                bar.show(progress->done, keys.size());
                if (progress->done < keys.size()) continue;
                bar.clear();
                file_.note_prompt(keys, event->stats);
                common_log_flush(common_log_main());
                std::cout << echo;
            } else if (const auto* token = std::get_if<engine::Token>(&event->what)) {
                keys.push_back(token->chosen.token);
                text.append(token->chosen.piece, token->chosen.token);
                std::cout << std::string_view(text.text).substr(printed, token->settled_bytes - printed) << std::flush;
                printed = token->settled_bytes;
            } else {
                std::cout << '\n' << std::flush;
                if (std::get<engine::Finished>(event->what).reason == engine::StopReason::context_full)
                    LOG_WRN("the context is full\n");
                LOG_INF("%s\n", engine::summary(event->stats).c_str());
                file_.note_answer(keys);
                break;
            }
        }
        return text.substr(0, printed);
    }

    const common_params& params_;
    Runtime runtime_;
    PromptCache file_;
};

}  // namespace

int complete(const Arguments& arguments) {
    std::optional<Flags> flags = parse_flags(arguments, LLAMA_EXAMPLE_COMPLETION, kUsage);
    if (!flags) return 0;
    return Completer(*flags).run();
}

}  // namespace reprise::cli
