// Also /lora-adapters.
#include "api/adapters.h"

#include <cmath>

#include "api/service.h"

namespace reprise::api {

Adapters::Adapters(const common_params& params) {
    for (const common_adapter_lora_info& adapter : params.lora_adapters) at_start_.push_back(adapter.scale);
    defaults_ = at_start_;
}

void Adapters::set_defaults(const common_json& list) {
    const std::scoped_lock lock(mutex_);
    defaults_ = read(list);
}

model::AdapterScales Adapters::choose(const common_json& list) const {
    model::AdapterScales scales = list.empty() ? defaults() : read(list);
    if (scales == at_start_) scales.clear();
    return scales;
}

model::AdapterScales Adapters::defaults() const {
    const std::scoped_lock lock(mutex_);
    return defaults_;
}

model::AdapterScales Adapters::read(const common_json& list) const {
    constexpr double kLargestScale = 100;
    if (!list.is_array())
        throw std::invalid_argument("lora adapters are given as an array of objects with 'id' and 'scale'");
    model::AdapterScales scales(at_start_.size());
    for (const common_json& item : list) {
        const double id = item.at("id").get<double>();
        const double scale = item.value("scale", 0.0);
        if (!item.at("id").is_number_integer() || id < 0 || id >= static_cast<double>(scales.size()))
            throw std::invalid_argument("there is no lora adapter " + item.at("id").dump());
        if (std::abs(scale) > kLargestScale) throw std::invalid_argument("a lora's scale must be from -100 to 100");
        scales[static_cast<size_t>(id)] = static_cast<float>(scale);
    }
    return scales;
}

void list_adapters(const Exchange& exchange) {
    common_json all = common_json::array();
    for (const float scale : exchange.service.adapters.defaults()) {
        const common_adapter_lora_info& adapter = exchange.service.params.lora_adapters[all.size()];
        all.push_back({{"id", all.size()}, {"path", adapter.path}, {"scale", scale}});
    }
    exchange.reply(all);
}

void set_adapters(const Exchange& exchange) {
    if (!exchange.service.generates())
        throw std::invalid_argument("with --embeddings, adapters are set only at the start");
    exchange.service.adapters.set_defaults(exchange.any_json());
    exchange.reply({{"success", true}});
}

}  // namespace reprise::api
