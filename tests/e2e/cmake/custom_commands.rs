//! A project's own rules, guarded with no edit to the project.

use super::{BUILD, cmakes, configure, project};
use crate::support::cases;

const START: &str = "cmake_minimum_required(VERSION 3.21)
project(p NONE)
find_program(CLANG clang++-22)
set(FLAGS -nogpuinc -nogpulib --offload-arch=gfx1100 --cuda-device-only)
";
const TOOLCHAIN: &str = "--toolchain \"$TOOLCHAIN\"";
const INCLUDE: &str = "-DCMAKE_PROJECT_INCLUDE=\"$PACKAGE/HipccGuard.cmake\"";

#[test]
fn an_edited_header_rebuilds_exactly_the_47_of_51_kernels_that_include_it() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    // The whole project is built once. A few kernels of each kind show the same for the other CMakes and generators.
    for (cmake, (dependents, kernels)) in cmakes(false).into_iter().zip([(47, 51), (3, 5), (3, 5), (3, 5)]) {
        let dir = project(&format!(
            "{START}foreach(n RANGE 1 {kernels})
  set(source ${{CMAKE_SOURCE_DIR}}/k${{n}}.hip)
  set(output ${{CMAKE_BINARY_DIR}}/k${{n}}.hsaco)
  add_custom_command(OUTPUT ${{output}} COMMAND ${{CLANG}} ${{FLAGS}} -MD -MF ${{output}}.d ${{source}} -o ${{output}}
    DEPENDS ${{source}} DEPFILE ${{output}}.d COMMENT \"Kernel ${{n}}\")
  list(APPEND outputs ${{output}})
endforeach()
add_custom_target(kernels ALL DEPENDS ${{outputs}})
"
        ));
        for number in 1..=kernels {
            let header = if number <= dependents { "device.h" } else { "common.h" };
            let source = format!("#include \"{header}\"\n__attribute__((global)) void k() {{}}\n");
            dir.write(&format!("my src/k{number}.hip"), source);
        }
        let built = |before: &str| {
            let log = dir.ok(&format!("{before}; {BUILD} -j2"));
            let numbers = log.lines().filter_map(|line| line.split_once("Kernel ")?.1.parse().ok());
            let mut numbers: Vec<usize> = numbers.collect();
            numbers.sort_unstable();
            numbers
        };
        assert_eq!(built(&format!("{} {TOOLCHAIN}", configure(&cmake))), Vec::from_iter(1..=kernels), "{cmake}");
        assert_eq!(built("true"), [0; 0], "{cmake}");
        assert_eq!(built("echo >>'my src/device.h'"), Vec::from_iter(1..=dependents), "{cmake}");
        assert_eq!(dir.versions("'my build'/*.hsaco"), vec![2; kernels], "{cmake}");
    }
}

/// Each `@` is the options that make the next file, and the whole is the rest of a call.
const WAYS: [&str; 21] = [
    "COMMAND ${CLANG} @",
    "COMMAND clang++-22 ARGS @ VERBATIM",
    "COMMAND cd ${CMAKE_BINARY_DIR} && ${CLANG} @",
    "COMMAND true && X=1 ${CLANG} @ VERBATIM",
    "COMMAND if true \\; then ${CLANG} @ \\; fi",
    "COMMAND ${CMAKE_COMMAND} -E env --unset=X Y=1 ${CMAKE_COMMAND} -E chdir . ccache ${CLANG} @",
    "COMMAND env -u X nice -n 5 timeout 60 ${CLANG} @",
    "COMMAND ccache ${CLANG} @ VERBATIM",
    "COMMAND $<$<BOOL:1>:ccache> ${NOTHING} \"\" ${CLANG} @ COMMAND_EXPAND_LISTS VERBATIM",
    "COMMAND \"true;&&;${CLANG};-DX=a\\;b\" @ COMMAND_EXPAND_LISTS VERBATIM",
    "COMMAND Tools::compiler @",
    "COMMAND $<TARGET_FILE:Tools::compiler> @ VERBATIM",
    "COMMAND $<TARGET_PROPERTY:Tools::compiler,IMPORTED_LOCATION> @",
    "COMMAND $<IF:$<CONFIG:Debug>,clang++-19,${CLANG}> @",
    "COMMAND amdclang @",
    "COMMAND \"${CMAKE_SOURCE_DIR}/(x86) it's/amdclang++\" @",
    "COMMAND ${CMAKE_SOURCE_DIR}/link @",
    "COMMAND ${CMAKE_HIP_COMPILER} @",
    "COMMAND hipcc-guard ${CLANG} @",
    "COMMAND true VERBATIM)\nadd_custom_command(OUTPUT 19.hsaco APPEND COMMAND true && ${CLANG} @",
    "COMMAND sh -c \"echo 'a; b' && cd . ; ${CLANG} @\" VERBATIM",
];

#[test]
fn every_way_to_run_a_compiler_is_guarded() {
    need!("clang++-22", "ninja", "make", "ccache", "rocm/bin");
    let options = |name: &str| {
        format!("-nogpuinc -nogpulib --offload-arch=gfx1100 --cuda-device-only -c -x hip ../k.hip -o {name}.hsaco")
    };
    let mut lists = format!(
        "{START}set(CMAKE_HIP_COMPILER ${{CMAKE_SOURCE_DIR}}/odd-name)
add_executable(Tools::compiler IMPORTED)
set_property(TARGET Tools::compiler PROPERTY IMPORTED_LOCATION ${{CLANG}})
add_custom_target(first ALL ${{CLANG}} {})
add_custom_command(TARGET first POST_BUILD COMMAND ${{CLANG}} {})
",
        options("first"),
        options("after")
    );
    for (number, way) in WAYS.iter().enumerate() {
        lists +=
            &format!("add_custom_command(OUTPUT {number}.hsaco {})\n", way.replace('@', &options(&number.to_string())));
        lists += &format!("add_custom_target(t{number} ALL DEPENDS {number}.hsaco)\n");
    }
    lists += "add_executable(amdclang IMPORTED)\nset_property(TARGET amdclang PROPERTY IMPORTED_LOCATION ${CLANG})\n";
    for (cmake, way_in) in cmakes(true).iter().zip([TOOLCHAIN, INCLUDE]) {
        let dir = project(&lists);
        dir.script("my src/odd-name", "exec clang++-22 \"$@\"");
        dir.ok(r#"cd 'my src'
            install -D odd-name "(x86) it's/amdclang++"
            ln -s $(which clang++-22) link"#);
        dir.ok(&format!("{} {way_in}; {BUILD} -j2", configure(cmake)));
        assert_eq!(dir.versions("'my build'/*.hsaco"), [2; WAYS.len() + 2], "{cmake}");
    }
}

#[test]
fn a_rule_gets_the_depfile_that_it_lacks_and_follows_the_settings() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    for cmake in cmakes(true) {
        let dir = project(&format!("{START}add_subdirectory(sub)\n"));
        dir.write(
            "my src/sub/CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.16)
set(compile ${CLANG} ${FLAGS} ${CMAKE_SOURCE_DIR}/k.hip)
add_custom_command(OUTPUT a.hsaco COMMAND ${compile} -MD -MF a.d -o a.hsaco COMMENT Kernel)
add_custom_command(OUTPUT ${CMAKE_BINARY_DIR}/out/b.hsaco COMMAND ${CMAKE_COMMAND} -E make_directory ../out
  COMMAND ${compile} -o ../out/b.hsaco COMMENT Kernel VERBATIM)
add_custom_command(OUTPUT c.hsaco COMMAND cp ${CMAKE_SOURCE_DIR}/k.hip gone.hip
  COMMAND ${CLANG} ${FLAGS} -I${CMAKE_SOURCE_DIR} gone.hip -o c.hsaco COMMAND rm gone.hip COMMENT Kernel)
add_custom_target(kernels ALL DEPENDS a.hsaco ${CMAKE_BINARY_DIR}/out/b.hsaco c.hsaco)
",
        );
        let configure = format!("{} {TOOLCHAIN}", configure(&cmake));
        let built = |before: &str| dir.ok(&format!("{before}; {BUILD}")).matches("Kernel").count();
        assert_eq!([built(&configure), built(&configure), built("echo >>'my src/gfx1100.h'")], [3, 0, 3], "{cmake}");
        assert_eq!(built(&format!("{configure} -DHIPCC_GUARD_BUNDLE_VERSION=3")), 3, "{cmake}");
        assert_eq!(dir.versions("'my build'/*/*.hsaco"), [3; 3], "{cmake}");
    }
}

#[test]
fn other_commands_give_the_same_build_files_as_without_the_guard() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    let wrapper = "include_guard(GLOBAL)
function(add_custom_target name)
  _add_custom_target(${ARGV} COMMAND echo wrapped)
endfunction()
";
    for (number, cmake) in cases(cmakes(false).iter().enumerate()) {
        // Another wrapper comes before the guard's, or after it.
        let (early, late) = if number % 3 == 0 { (wrapper, "") } else { ("", "include(wrapper.cmake)\n") };
        let dir = project(&format!(
            "cmake_minimum_required(VERSION 3.21)
project(p NONE)
include(hostile.cmake)
{late}foreach(PREFIX IN ITEMS unset old ancient)
  add_subdirectory(${{PREFIX}})
endforeach()
"
        ));
        dir.write("my src/hostile.cmake", include_str!("hostile.cmake")).write("early.cmake", early);
        dir.write("my src/wrapper.cmake", wrapper);
        for (name, policies) in [
            ("unset", "cmake_minimum_required(VERSION 3.12)"),
            ("old", "cmake_policy(SET CMP0116 OLD)"),
            ("ancient", "cmake_minimum_required(VERSION 3.5)"),
        ] {
            let lists = format!("{policies}\nproject({name} NONE)\ninclude(../hostile.cmake NO_POLICY_SCOPE)\n");
            dir.write(&format!("my src/{name}/CMakeLists.txt"), lists);
        }
        let generate = |options: &str| {
            let files = "-name build.ninja -o -name build.make -o -name Makefile2";
            // Without the rule that lists CMake's own inputs.
            dir.ok(&format!(
                "rm -rf 'my build'
                {} {options} 2>warnings >&2 || {{ cat warnings >&2; false; }}
                grep -c '^CMake ' warnings || true
                find 'my build' {files} | sort | xargs -d '\\n' cat | grep -v CMakeCache.txt",
                configure(cmake)
            ))
        };
        let bare = generate("--toolchain $PWD/early.cmake");
        assert!(bare.contains("echo wrapped") && bare.contains("PARENT_SCOPE"), "{bare}");
        for options in cases([
            format!("{TOOLCHAIN} -DHIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE=$PWD/early.cmake"),
            format!("--toolchain $PWD/early.cmake {INCLUDE}"),
        ]) {
            dir.write("bare", &bare).write("guarded", generate(&options));
            dir.ok("diff bare guarded || { cat warnings; false; }");
        }
    }
}

#[test]
fn a_compile_that_is_out_of_reach_is_named() {
    need!("clang++-22", "ninja", "rocm/bin");
    let dir = project(&format!(
        "{START}add_custom_target(t python3 build.py ${{CLANG}} --offload-arch=gfx1100 -c k.hip)
include(ExternalProject)
ExternalProject_Add(made SOURCE_DIR ${{CMAKE_SOURCE_DIR}} CONFIGURE_COMMAND \"\"
  BUILD_COMMAND make CXX=${{CMAKE_HIP_COMPILER}})
"
    ));
    let notices = ["is not guarded", "-c k.hip", "the external project made"];
    dir.says(&format!("{} {TOOLCHAIN}", configure("cmake -G Ninja")), 0, &notices);
}

#[test]
fn an_external_project_that_is_given_the_compiler_is_guarded() {
    need!("clang++-22", "ninja", "make", "rocm/bin");
    for cmake in cmakes(true) {
        let dir = project(
            "cmake_minimum_required(VERSION 3.21)
project(p NONE)
include(ExternalProject)
set(common SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner INSTALL_COMMAND true)
ExternalProject_Add(a ${common} BINARY_DIR a CMAKE_ARGS -DCMAKE_HIP_COMPILER=${CMAKE_HIP_COMPILER})
ExternalProject_Add(b ${common} BINARY_DIR b LOG_CONFIGURE ON
  CMAKE_CACHE_ARGS -DCMAKE_HIP_COMPILER:FILEPATH=${CMAKE_HIP_COMPILER})
",
        );
        dir.write(
            "my src/inner/CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.21)
set(CMAKE_HIP_ARCHITECTURES gfx1100)
project(inner HIP)
add_library(one STATIC ../k.hip)
",
        );
        for version in [2, 3] {
            dir.ok(&format!("{} {TOOLCHAIN} -DHIPCC_GUARD_BUNDLE_VERSION={version}; {BUILD} -j2", configure(&cmake)));
            assert_eq!(dir.versions("'my build'/{a,b}/libone.a"), [version; 2], "{cmake}");
        }
    }
}

#[test]
fn hip_guard_stays_the_compiler_and_so_guards_scripts() {
    need!("clang++-19", "ninja", "make", "rocm/bin");
    for cmake in cmakes(true) {
        let dir = project(&format!(
            "{START}enable_language(HIP)
add_library(one STATIC k.hip)
add_custom_target(t ALL
  sh -c [[\"$0\" \"$@\"]] ${{CMAKE_HIP_COMPILER}} ${{FLAGS}} ${{CMAKE_SOURCE_DIR}}/k.hip -o k.hsaco VERBATIM)
"
        ));
        let options = "-DCMAKE_HIP_COMPILER=hip-guard -DHIPCC_GUARD_COMPILER=clang++-19";
        let configure = format!("{} {TOOLCHAIN} {options}", configure(&cmake));
        dir.ok(&format!("{configure}; {configure}; {BUILD}"));
        assert_eq!(dir.versions("'my build'/{libone.a,k.hsaco}"), [2, 2], "{cmake}");
        dir.ok("grep -q 'clang version 19' 'my build/libone.a'");
    }
}

#[test]
fn any_rule_that_can_have_a_depfile_gets_one_and_the_others_are_named() {
    need!("clang++-22", "clang-cl-22", "ninja", "make", "rocm/bin");
    for cmake in cmakes(true) {
        let dir = project(&format!(
            r#"{START}set(compile ${{CLANG}} ${{FLAGS}} ${{CMAKE_SOURCE_DIR}}/k.hip)
set(here ${{CMAKE_BINARY_DIR}})
list(JOIN FLAGS " " flags)
file(WRITE ${{here}}/flags "${{flags}} \"${{CMAKE_SOURCE_DIR}}/k.hip\"")
add_custom_command(OUTPUT a COMMAND ${{CLANG}} ${{FLAGS}} k.hip -o ${{here}}/a
  WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}} COMMENT Kernel)
add_custom_command(OUTPUT b COMMAND ${{compile}} -o b.tmp COMMAND mv b.tmp b COMMENT Kernel VERBATIM)
add_custom_command(OUTPUT c COMMAND ${{compile}} -MMD -MT other -o c
  COMMAND ${{CLANG}} -c ${{CMAKE_SOURCE_DIR}}/plain.cpp -o plain.o COMMENT Kernel)
add_custom_command(OUTPUT d COMMAND ccache ${{CLANG}} @flags -o d COMMENT Kernel)
add_custom_command(OUTPUT e COMMAND sh -c "cd .. && ${{CLANG}} '@my build/flags' -o 'my build/e'"
  COMMENT Kernel VERBATIM)
add_custom_command(OUTPUT f COMMAND clang-cl-22 -clang:-nogpuinc -clang:-nogpulib --offload-arch=gfx1100
  -c /Fof.obj -- ${{CMAKE_SOURCE_DIR}}/k.hip COMMAND mv f.obj f COMMENT Kernel)
add_custom_command(OUTPUT g COMMAND ${{CLANG}} -c ${{CMAKE_SOURCE_DIR}}/plain.cpp $<1:-O2> -o g COMMENT Plain)
add_custom_command(OUTPUT h COMMAND hipcc-guard --guard-bundle-version=3 ${{compile}} -o h COMMAND hipcc-guard verify h
  COMMENT Kernel)
add_custom_target(kernels ALL DEPENDS a b c d e f g h)
add_custom_command(OUTPUT appended COMMAND true)
add_custom_command(OUTPUT appended APPEND COMMAND ${{compile}} -o appended)
add_custom_command(OUTPUT scanned COMMAND ${{compile}} -o scanned IMPLICIT_DEPENDS CXX k.hip)
add_custom_target(idle)
add_custom_command(TARGET idle POST_BUILD COMMAND ${{compile}} -o step)
"#
        ));
        dir.write("my src/plain.cpp", "");
        let said = dir.run(&format!("{} {TOOLCHAIN}", configure(&cmake))).ends_with(&[0]).err;
        let named = said
            .lines()
            .filter_map(|line| Some(line.split_once("may not rebuild the rule for ")?.1.split_once(' ')?.0));
        assert_eq!(named.collect::<Vec<_>>(), ["appended", "scanned", "idle"], "{said}");
        let built = |before: &str| {
            let said = dir.ok(&format!("{before}; {BUILD}"));
            (said.matches("Kernel").count(), said.matches("Plain").count())
        };
        assert_eq!(
            [built("true"), built("true"), built("echo >>'my src/gfx1100.h'")],
            [(7, 1), (0, 0), (7, 0)],
            "{cmake}"
        );
        assert_eq!(dir.versions("'my build'/{a,h}"), [2, 3], "{cmake}");
    }
}
