// Stops a program with a message, where the processor would stop it with an illegal instruction.
#ifdef __x86_64__
#include <cstdio>
#include <cstdlib>

namespace {

// Other static initialisers may use AVX2 already, so this runs before them, and is compiled without it.
[[gnu::constructor(101), gnu::target("arch=x86-64")]] void require_avx2() {
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) return;
    std::fputs(
        "reprise: this processor lacks AVX2, FMA or BMI2. In a virtual machine, choose the host's processor type.\n",
        stderr);
    std::_Exit(1);
}

}  // namespace
#endif
