# Installs the licence of everything that is compiled into the programs, taken from its source.

set(licences ${CMAKE_INSTALL_DOCDIR}/licences)
set(vendor ${LLAMA_SOURCE}/vendor)

function(licence_file name file)
  install(FILES ${file} DESTINATION ${licences} RENAME ${name}.txt)
endfunction()

function(licence_text name text)
  file(WRITE ${PROJECT_BINARY_DIR}/licences/${name}.txt "${text}\n")
  licence_file(${name} ${PROJECT_BINARY_DIR}/licences/${name}.txt)
endfunction()

# For a licence that is only a comment in a source file: the text from `first` up to `end`.
function(licence_comment name file first end)
  file(READ ${file} text)
  string(FIND "${text}" "${first}" start)
  if(start EQUAL -1)
    message(FATAL_ERROR "The licence of ${name} is no longer in ${file}")
  endif()
  string(SUBSTRING "${text}" ${start} -1 text)
  string(FIND "${text}" "${end}" length)
  string(SUBSTRING "${text}" 0 ${length} text)
  licence_text(${name} "${text}")
endfunction()

licence_file(highway ${HIGHWAY_SOURCE}/LICENSE)
licence_file(llama.cpp ${LLAMA_SOURCE}/LICENSE)
licence_file(cpp-httplib ${vendor}/cpp-httplib/LICENSE)
licence_file(rotate-bits ${vendor}/hash/rotate-bits/LICENSE.md)
licence_file(sha256 ${vendor}/hash/sha256/LICENSE)
licence_file(xxhash ${vendor}/hash/xxhash/LICENSE)
licence_comment(sha1 ${vendor}/hash/sha1/sha1.c "SHA-1 in C" "\n\n")
licence_comment(miniaudio ${vendor}/miniaudio/miniaudio.h "This software is available as a choice" "*/")
licence_comment(stb ${vendor}/stb/stb_image.h "This software is available under" "*/")
licence_comment(sheredom ${vendor}/sheredom/subprocess.h "This is free" "*/")
licence_comment(base64 ${LLAMA_SOURCE}/common/base64.hpp "This is free" "*/")
licence_comment(llamafile ${LLAMA_SOURCE}/ggml/src/ggml-cpu/llamafile/sgemm.cpp "// Copyright" "\n\n")
licence_comment(yarn ${LLAMA_SOURCE}/ggml/src/ggml-cpu/ops.cpp "// YaRN algorithm" "\nstatic")

# Parts of the JSON library have authors that its licence file leaves out.
file(READ ${LLAMA_SOURCE}/licenses/LICENSE-jsonhpp json_licence)
file(STRINGS ${vendor}/nlohmann/json.hpp json_authors REGEX "SPDX-FileCopyrightText" ENCODING UTF-8)
list(REMOVE_DUPLICATES json_authors)
list(JOIN json_authors "\n" json_authors)
licence_text(nlohmann "${json_licence}\n${json_authors}")
