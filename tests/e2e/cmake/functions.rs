//! The package's functions, with generator expressions and several configurations.

use super::{BUILD, configure, project};
use crate::support::{cases, each};

const LISTS: &str = r#"cmake_minimum_required(VERSION 3.21)
project(p C HIP)
find_package(HipccGuard REQUIRED)
enable_testing()
add_library(t INTERFACE)
target_compile_definitions(t INTERFACE A=1 "M=c\;d" $<$<COMPILE_LANGUAGE:HIP>:B=2>)
target_include_directories(t INTERFACE one "t wo")
hipcc_guard_add_hsaco(kernels SOURCES words.hip OUTPUTS_VARIABLE outputs
  ARCHITECTURES gfx1100 $<$<CONFIG:Debug>:gfx90a;gfx942>
  OPTIONS $<$<CONFIG:Debug>:-DO=1;-DP=1>
  DEFINITIONS $<$<CONFIG:Debug>:X=1> $<TARGET_PROPERTY:t,INTERFACE_COMPILE_DEFINITIONS> "L=a\;b" "Q=\"q r\"" -DN
  INCLUDE_DIRECTORIES $<TARGET_PROPERTY:t,INTERFACE_INCLUDE_DIRECTORIES> $<$<CONFIG:None>:/none> three)
hipcc_guard_add_hsaco(plain SOURCES k.hip DEFINITIONS "NAME=plain;Y" INCLUDE_DIRECTORIES one
  OUTPUT_DIRECTORY to-$<CONFIG>)
hipcc_guard_verify(kernels REQUIRE_ARCH gfx1100 $<$<CONFIG:Debug>:gfx90a;gfx942>)
hipcc_guard_verify(plain TEST REQUIRE_ARCH $<$<CONFIG:Debug>:gfx90a>)
hipcc_guard_verify(plain TEST NAME limits STRICT ONLY_ARCH $<$<CONFIG:Debug>:gfx103X-all>
  MAX_TOTAL_SIZE $<IF:$<CONFIG:Debug>,1,1GB> AGAINST three MAX_GROWTH $<IF:$<CONFIG:Debug>,5%,1GB>)
hipcc_guard_verify(plain TEST NAME quick QUICK ONLY_ARCH $<$<CONFIG:Debug>:gfx900>)
hipcc_guard_verify(plain TEST NAME deep QUICK DEEP STRICT)
add_executable(dump dump.c)
hipcc_guard_embed(dump HEADER code.h CODE_OBJECTS kernels)
install(FILES ${outputs} DESTINATION .)
"#;

const SOURCE: &str = r#"#include "1.h"
#include "2.h"
#include "3.h"
#define TEXT(...) #__VA_ARGS__
#define EXPANDED(...) TEXT(__VA_ARGS__)
__attribute__((device, used)) char words[] = EXPANDED(<X O P A B L M N>) Q;
"#;

const DUMP: &str = r#"#include <stdio.h>
#include "code.h"
int main(void) { fwrite(words_hsaco, 1, words_hsaco_size, stdout); }
"#;

#[test]
fn each_configuration_has_its_own_kernel_with_its_own_options() {
    need!("clang++-22", "ninja", "rocm/bin");
    for cmake in cases(each(&["cmake", "recent/bin/cmake"])) {
        let dir = project(LISTS);
        dir.write("my src/words.hip", SOURCE).write("my src/one/1.h", "").write("my src/t wo/2.h", "");
        dir.write("my src/three/3.h", "").write("my src/dump.c", DUMP);
        let configure = configure(&format!("{cmake} -G 'Ninja Multi-Config'"));
        // Not the guard in `my $ tools`: for Ninja, CMake 3 drops a custom target whose last step holds a `$`.
        let guard = "-DHipccGuard_DIR=\"$PACKAGE\" -DHIPCC_GUARD_EXECUTABLE=$BIN/hipcc-guard";
        dir.ok(&format!("{configure} -DCMAKE_HIP_COMPILER=clang++-22 {guard}"));
        dir.ok(&format!("{BUILD} --config Release; {BUILD} --config Debug"));
        for (config, words) in [("Release", "<X O P 1 2 a;b c;d 1>q r"), ("Debug", "<1 1 1 1 2 a;b c;d 1>q r")] {
            assert!(!dir.ok(&format!("{configure}; {BUILD} --config {config}")).contains("Building"), "{cmake}");
            dir.ok(&format!("{cmake} --install 'my build' --config {config} --prefix {config}"));
            dir.ok(&format!("'my build/{config}/dump' | cmp - {config}/words.hsaco"));
            dir.ok(&format!(
                "hipcc-guard extract {config}/words.hsaco -o {config}/code; grep -rF '{words}' {config}/code"
            ));
        }
        dir.ok("test -f 'my build/to-Release/k.hsaco'; ctest --test-dir 'my build' -C Release --no-tests=error");
        dir.says(
            "ctest --test-dir 'my build' -C Debug --output-on-failure || exit 1",
            1,
            &["no code for gfx90a", "unwanted-arch", "max-total-size", "max-growth", "--quick reads only headers"],
        );
    }
}
