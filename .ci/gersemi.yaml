# The format of the CMake files. scripts/lint-scripts checks it, and fails on a command that is defined nowhere.
definitions: [../cmake]
indent: 2
line_length: 120
