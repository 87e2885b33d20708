# What is installed and packaged. No file names the prefix, so the tree can be moved. llama.cpp's own install rules are
# left out because its folders are EXCLUDE_FROM_ALL.

include(GNUInstallDirs)
set(share ${CMAKE_INSTALL_DATADIR})

install(TARGETS reprise)
install(PROGRAMS packaging/reprise-router TYPE BIN)
if(GGML_RPC)
  # Not in bin/, where a package of llama.cpp may have another release's.
  install(TARGETS ggml-rpc-server DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/reprise)
endif()

install(FILES packaging/reprise.service DESTINATION lib/systemd/system)
install(FILES packaging/reprise.env packaging/requirements-router.txt DESTINATION ${share}/reprise)
install(FILES packaging/completion/reprise.bash DESTINATION ${share}/bash-completion/completions RENAME reprise)
install(FILES packaging/completion/reprise.fish DESTINATION ${share}/fish/vendor_completions.d)
# Debian's zsh searches only the second under /usr, and other systems' only the first.
foreach(folder site-functions vendor-completions)
  install(FILES packaging/completion/reprise.zsh DESTINATION ${share}/zsh/${folder} RENAME _reprise)
endforeach()

install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
include(cmake/licences.cmake)

set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
string(TOLOWER ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR} CPACK_SYSTEM_NAME)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The Reprise authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "language model server with an exact, persistent prompt cache")
set(CPACK_PACKAGE_DESCRIPTION "Reprise serves GGUF models in place of llama-server and llama-completion.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libsqlite3-0 (>= 3.35)")  # for its SQL, which the symbols do not show
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)  # for -hf
include(CPack)
