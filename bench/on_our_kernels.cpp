// Runs one of llama.cpp's tools, named by TOOL_MAIN, with our kernels in place of ggml's.
#include "kernels/kernels.h"

int TOOL_MAIN(int argc, char** argv);

int main(int argc, char** argv) {
    reprise::kernels::install();
    return TOOL_MAIN(argc, argv);
}
