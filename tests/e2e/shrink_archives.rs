//! `shrink` on zips as real tools write them, and what `inspect` says of kernel files.

use serde_json::{Value, json};

use crate::support::{Dir, cases};

/// Prints all that a zip says of itself, but for checksums, sizes and offsets. Reading a member checks its CRC.
const DESCRIBE: &str = r#"
import struct, sys, zipfile
def extras(area):
    while area:
        kind, size = struct.unpack("<HH", area[:4])
        yield kind, size if kind == 1 else area[4:4 + size]
        area = area[4 + size:]
raw, archive = open(sys.argv[1], "rb").read(), zipfile.ZipFile(sys.argv[1])
print(raw[:archive.infolist()[0].header_offset], archive.comment, b"PK\6\6" in raw[-200:])
for entry in archive.infolist():
    local, content = raw[entry.header_offset:], archive.read(entry)
    name, extra = struct.unpack("<HH", local[26:30])
    print(local[:14], local[30:30 + name], *extras(local[30 + name:][:extra]), *extras(entry.extra), entry.comment,
          entry.create_system, entry.create_version, entry.extract_version, entry.flag_bits, entry.internal_attr,
          entry.external_attr, "" if entry.filename.endswith(".hipfb") else content)
"#;

/// Writes a zip to a pipe, and so with descriptors, with comments, odd attributes and zip64 fields.
const PYTHON_ZIP: &str = r#"
import sys, zipfile
with zipfile.ZipFile(sys.stdout.buffer, "w") as archive:
    archive.comment = b"about \xff"
    for name, method in ("p\\stored.hipfb", 0), ("p/é.hipfb", 8):
        entry = zipfile.ZipInfo(name, (2001, 2, 3, 4, 5, 6))
        entry.compress_type, entry.comment, entry.extra = method, b"note", b"\x77\x77\2\0hi"
        entry.create_system, entry.external_attr = 0, 0x21
        with archive.open(entry, "w", force_zip64=True) as member:
            member.write(open("p/k.hipfb", "rb").read())
    archive.writestr("last", "text")
"#;

const BUNDLER: &str = "clang-offload-bundler-22 --type=o --input=/dev/null \
    --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx90a";

/// Has a folder `p` with a plain bundle, a link to it, and a name that is not UTF-8.
fn package() -> Dir {
    let dir = Dir::new();
    dir.ok(&format!(
        "mkdir p
        seq 9000 >code
        {BUNDLER} --input=code --output=p/k.hipfb
        ln -s k.hipfb p/link
        echo text >p/z$'\\xe9'
        chmod 2750 p/k.hipfb"
    ));
    dir
}

/// Shrinks the `in.zip` that `make` writes, and holds the result against it with Python's reader and unzip.
fn check_nothing_is_lost(dir: &Dir, make: &str) {
    dir.write("describe.py", DESCRIBE);
    dir.ok(&format!(
        "rm -f *.zip
        {make}
        for n in out again; do hipcc-guard shrink in.zip -o $n.zip; done"
    ));
    assert!(dir.bytes("out.zip") == dir.bytes("again.zip"), "{make}");
    assert_eq!(dir.ok("python3 describe.py out.zip"), dir.ok("python3 describe.py in.zip"), "{make}");
    // unzip warns of a prefix that the offsets do not count.
    assert_eq!(dir.run("unzip -tq out.zip").status, dir.run("unzip -tq in.zip").status, "{make}");
    let versions = dir.versions("out.zip");
    assert!(!versions.is_empty() && versions.iter().all(|&version| version == 2), "{make}");
}

#[test]
fn a_zip_keeps_all_but_checksums_sizes_and_offsets() {
    need!("clang-offload-bundler-22", "zip", "unzip", "bsdtar", "python3");
    let dir = package();
    dir.write("make.py", PYTHON_ZIP);
    for make in [
        "zip -qry in.zip p; echo about | zip -qz in.zip",
        "zip -qry -0 -fz in.zip p",
        "zip -q -1 - p/k.hipfb p/z* | cat >in.zip",
        "bsdtar --format zip -cf - p/k.hipfb p/link | cat >in.zip",
        "bsdtar --format zip --options zip64 -cf in.zip p/k.hipfb p/link",
        "python3 make.py | cat >in.zip",
    ] {
        check_nothing_is_lost(&dir, make);
    }
}

#[test]
fn a_jar_keeps_its_launcher_and_the_base_of_its_offsets() {
    need!("clang-offload-bundler-22", "zip", "unzip", "python3");
    let dir = package();
    dir.write("launcher", "#!/bin/sh\nexec java -jar $0\n");
    check_nothing_is_lost(&dir, "zip -qry jar.zip p; cat launcher jar.zip >in.zip");
    check_nothing_is_lost(&dir, "zip -qry jar.zip p; cat launcher jar.zip >in.zip; zip -qA in.zip");
}

#[test]
fn a_zip_member_that_cannot_be_read_is_an_error() {
    need!("clang-offload-bundler-22", "zip");
    let dir = package();
    for (option, cause) in cases([("-P secret", "no password"), ("-Z bzip2", "again with deflate")]) {
        dir.ok(&format!("rm -f in.zip; zip -q {option} in.zip p/k.hipfb"));
        dir.says("hipcc-guard shrink in.zip -o out.zip", 2, &[cause]);
        assert!(!dir.has("out.zip"));
    }
}

#[test]
fn a_zip_that_would_lose_something_is_refused() {
    need!("clang-offload-bundler-22", "zip", "python3");
    let dir = package();
    let python = |body: &str| {
        format!(
            "python3 -c \"import zipfile as z; a = z.ZipFile('in.zip', 'w'); a.write('p/k.hipfb'); {body}; a.close()\""
        )
    };
    let before_directory = |text: &str| python(&format!("a.start_dir += a.fp.write(b'{text}')"));
    for (make, reason) in cases([
        ("zip -q in.zip p/k.hipfb; echo signed >>in.zip".to_owned(), "unknown bytes follow its end"),
        (before_directory("APK Sig Block 42"), "APK signing block"),
        (before_directory("hidden"), "belong to no member"),
        (python("e = z.ZipInfo('x'); e.extra = bytes(3); a.writestr(e, 'x')"), "zipalign"),
    ]) {
        dir.ok(&format!("rm -f in.zip; {make}"));
        dir.says("hipcc-guard shrink in.zip -o out.zip", 1, &[reason]);
        assert!(!dir.has("out.zip"));
    }
}

const KERNEL_FILE: &str = "rocblas/library/Kernels.so-000-gfx90a-xnack-.hsaco";

/// Holds two rocBLAS folders. The [`KERNEL_FILE`] of `bare` is a copy of `k.co`, and that of `shrunk` is compressed.
fn bare_and_shrunk_rocblas() -> Dir {
    let dir = Dir::new();
    let table = rmp_serde::to_vec(&json!({"solutions": [], "library": {}})).unwrap();
    dir.write("bare/rocblas/library/TensileLibrary.dat", table);
    dir.ok(&format!(
        "$CC22 -nogpuinc -nogpulib --offload-arch=gfx90a:xnack- --offload-device-only --no-gpu-bundle-output \
            -c k.hip -o k.co
        cc -shared runtime.c -o bare/librocblas.so.4
        cp k.co bare/{KERNEL_FILE}
        cp -r bare shrunk
        COMPRESSED_BUNDLE_FORMAT_VERSION=2 {BUNDLER} -compress --input=k.co --output=shrunk/{KERNEL_FILE}"
    ));
    dir
}

#[test]
fn inspect_forecasts_what_compressing_kernel_files_saves() {
    need!("clang++-22", "clang-offload-bundler-22", "zip");
    let dir = bare_and_shrunk_rocblas();
    dir.ok("zip -qr bare.whl bare; tar czf bare.tgz bare");
    let really_saved = dir.bytes("k.co").len() - dir.bytes(&format!("shrunk/{KERNEL_FILE}")).len();
    for input in cases(["bare", "bare.whl", "bare.tgz"]) {
        let report: Value =
            serde_json::from_str(&dir.ok(&format!("hipcc-guard inspect {input} --format json"))).unwrap();
        let file = &report["files"][0];
        let forecast = file["kernel_file_savings"].as_u64().unwrap() as usize;
        assert!(forecast.abs_diff(really_saved) < 100 && file["savings"] == 0, "{really_saved} {file}");
    }
    for format in ["text", "markdown"] {
        let line = format!("hipcc-guard inspect bare --format {format}");
        dir.says(&line, 0, &["shrink --kernel-files would save", "in 1 bare kernel file,"]);
    }
    assert!(!dir.ok("hipcc-guard inspect shrunk k.co").contains("--kernel-files"));
}

#[test]
fn verify_judges_bare_and_compressed_kernel_files_alike() {
    need!("clang++-22", "clang-offload-bundler-22");
    let dir = bare_and_shrunk_rocblas();
    for (arch, passes) in [("gfx90a", true), ("gfx90a:xnack-", true), ("gfx90a:xnack+", false), ("gfx1100", false)] {
        for folder in ["bare", "shrunk"] {
            let report = dir.report(&format!("--deep --libs --require-arch {arch} {folder}"));
            assert_eq!(report["ok"], passes, "{arch} {folder} {report:#}");
        }
    }
}

/// Holds a wheel whose library has a comma in its name, a link to it, and a row in RECORD with a false hash.
fn with_wheel() -> Dir {
    let dir = Dir::new();
    dir.write("w/demo/__init__.py", "");
    dir.write("w/demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n");
    dir.write("w/demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n");
    dir.write(
        "w/demo-1.dist-info/RECORD",
        "demo/__init__.py,,\r\n\"demo/a,b.so\",sha256=old,1\r\ndemo-1.dist-info/RECORD,,\r\n",
    );
    dir.ok("$CC22 $F -c k.hip
        cc -shared k.o -o w/demo/a,b.so
        ln -s a,b.so w/demo/link
        cd w
        zip -qry ../demo-1-py3-none-any.whl .");
    dir
}

#[test]
fn a_shrunk_wheel_has_a_true_record_and_installs() {
    need!("clang++-22", "zip", "python/bin/pip");
    let dir = with_wheel();
    let modes = "unzip -Z *.whl | awk '/^[-dl]r/ { print $1, $7, $8, $9 }'";
    let before = dir.ok(modes);
    dir.ok("hipcc-guard shrink *.whl --in-place
        hipcc-guard shrink *.whl -o again
        cmp again *.whl
        $T/python/bin/pip install -q --no-index --target site *.whl");
    let hash = dir.ok(
        "sha256sum site/demo/a,b.so | cut -c1-64 | tr a-f A-F | basenc -d --base16 | basenc --base64url | tr -d '=\n'",
    );
    let row = format!("\r\n\"demo/a,b.so\",sha256={hash},{}\r\n", dir.bytes("site/demo/a,b.so").len());
    assert!(dir.ok("unzip -p *.whl '*/RECORD'").contains(&row));
    assert_eq!((dir.versions("site"), dir.ok(modes)), (vec![2], before));
}
