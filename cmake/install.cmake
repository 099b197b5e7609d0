# Installs the library for find_package and pkg-config. ./build.sh install fills the same templates.
include(GNUInstallDirs)

set(VERSION ${PROJECT_VERSION})
file(RELATIVE_PATH INCLUDE_FROM_LIB "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM size_macros PREPEND -D OUTPUT_VARIABLE CFLAGS)
list(JOIN CFLAGS " " CFLAGS)
list(TRANSFORM libraries REPLACE " " "\\\\ " OUTPUT_VARIABLE LIBS)
list(JOIN LIBS " " LIBS)
foreach(file yolodist.pc yolodist-config.cmake yolodist-config-version.cmake)
    configure_file(cmake/${file}.in package/${file} @ONLY)
endforeach()

set(package "${PROJECT_BINARY_DIR}/package")
install(TARGETS yolodist)
install(FILES yolodist.h yolodist_cuda.cu TYPE INCLUDE)
install(FILES "${package}/yolodist.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES "${package}/yolodist-config.cmake" "${package}/yolodist-config-version.cmake"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/yolodist")
