# Writes INPUT's bytes as an array named SYMBOL into OUTPUT, a source that is both C and C++.
cmake_minimum_required(VERSION 3.21...4.1)
file(SIZE "${INPUT}" size)
if(size EQUAL 0)
  message(FATAL_ERROR "${INPUT} is empty, so it is no code object")
endif()
set(part "${OUTPUT}.part")
# A plain bundle's code objects are page-aligned only if the bundle is.
file(
  WRITE "${part}"
  "#include <stddef.h>
#ifdef __cplusplus
extern \"C\" {
#endif
extern const unsigned char ${SYMBOL}[];
extern const size_t ${SYMBOL}_size;
const size_t ${SYMBOL}_size = ${size};
#ifdef _MSC_VER
__declspec(align(4096))
#else
__attribute__((aligned(4096)))
#endif
const unsigned char ${SYMBOL}[] = {
"
)
math(EXPR last "${size} - 1")
foreach(offset RANGE 0 ${last} 2048)
  file(READ "${INPUT}" hex OFFSET ${offset} LIMIT 2048 HEX)
  string(REGEX REPLACE "(..)" "0x\\1," line "${hex}")
  file(APPEND "${part}" "${line}\n")
endforeach()
file(APPEND "${part}" "};\n#ifdef __cplusplus\n}\n#endif\n")
file(RENAME "${part}" "${OUTPUT}")
