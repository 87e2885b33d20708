#include "kernels/isa.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace reprise::kernels {
namespace {

Isa initial_isa() {
    const char* wanted = std::getenv("REPRISE_ISA");
    if (wanted == nullptr) return available_isas().back();
    for (const Isa isa : available_isas()) {
        if (name_of(isa) == wanted) return isa;
    }
    throw std::invalid_argument("REPRISE_ISA names a set that this machine cannot run: " + std::string(wanted));
}

Isa& current_isa() {
    static Isa isa = initial_isa();
    return isa;
}

}  // namespace

std::vector<Isa> available_isas() {
#ifdef __x86_64__
    // Every CPU with these four also has the rest of Highway's AVX3_DL target.
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi2") &&
        __builtin_cpu_supports("avx512bitalg") && __builtin_cpu_supports("gfni")) {
        return {Isa::baseline, Isa::avx512};
    }
#endif
    return {Isa::baseline};
}

Isa active_isa() { return current_isa(); }

void set_active_isa(Isa isa) { current_isa() = isa; }

std::string_view name_of(Isa isa) {
#ifdef __x86_64__
    return isa == Isa::avx512 ? "avx512" : "avx2";
#else
    return isa == Isa::avx512 ? "avx512" : "neon";
#endif
}

}  // namespace reprise::kernels
