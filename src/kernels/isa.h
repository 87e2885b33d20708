// Which instruction set the kernels run on. The choice is process-wide and made once, from the CPU and the
// REPRISE_ISA variable; only tests change it later, while no graph is running.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace reprise::kernels {

enum class Isa : uint8_t {
    baseline,  // what the whole program is compiled for: AVX2 or NEON
    avx512,    // AVX-512 with VNNI: Ice Lake, Zen 4 and later
};

// Every set that this machine can run, best last.
std::vector<Isa> available_isas();

// Throws std::invalid_argument if REPRISE_ISA names a set that this machine cannot run.
Isa active_isa();
void set_active_isa(Isa isa);

std::string_view name_of(Isa isa);

}  // namespace reprise::kernels

// The active set's version of a function that Highway compiled once for each target.
#ifdef __x86_64__
#define REPRISE_DISPATCH(function) (active_isa() == Isa::avx512 ? N_AVX3_DL::function : N_AVX2::function)
#else
#define REPRISE_DISPATCH(function) HWY_STATIC_DISPATCH(function)
#endif
