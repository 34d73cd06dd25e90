use crate::formats::kernel_folders;
use crate::release::size;
use crate::release::views::document::{Cell, Column};
use crate::release::views::{Document, markdown};

#[test]
fn sizes_are_read_as_people_type_them() {
    let cases = [
        ("200MB", 200_000_000),
        ("200 mb", 200_000_000),
        ("1.5GiB", 3 << 29),
        ("2G", 2_000_000_000),
        ("64Ki", 65536),
        ("17", 17),
        ("9 bytes", 9),
    ];
    for (text, bytes) in cases {
        assert_eq!(size::parse(text).unwrap(), bytes, "{text}");
    }
    for text in ["", "MB", "-1", "1,5GB", "1.2.3", "5 furlongs", "99999999999TB", "1i"] {
        assert!(size::parse(text).is_err(), "{text}");
    }
    assert_eq!([999, 999_949, 999_950, 1_310_000_000].map(size::human), ["999 B", "999.9 kB", "1.0 MB", "1.31 GB"]);
    assert_eq!(size::percent(0, 0), "0.0%");
}

#[test]
fn kernel_files_are_placed_and_named() {
    let archs = kernel_folders::archs_in_name;
    assert_eq!(archs("Kernels.so-000-gfx90a-xnack-.hsaco"), ["gfx90a:xnack-"]);
    assert_eq!(archs("TensileLibrary_lazy_gfx1100.dat"), ["gfx1100"]);
    assert_eq!(archs("x_gfx10-3-generic.co"), ["gfx10-3-generic"]);
    assert!(archs("TensileLibrary_Type_HH_fallback.dat").is_empty());
    assert_eq!(
        kernel_folders::blas_folder("a.zip!/hipBLASLt/library/gfx942/x.co").unwrap(),
        "a.zip!/hipBLASLt/library"
    );
    assert_eq!(kernel_folders::loose_folder("gfx1100.zip!/kernels/gfx942/x.co"), "gfx1100.zip!/kernels");
}

#[test]
fn names_stay_text_in_markdown() {
    let mut document = Document::default();
    document.table(&[Column::Text("File")], vec![vec![Cell::Text("a|b *c* <i>\n[x](y) _z_ a_b".to_owned())]]);
    assert_eq!(markdown::render(&document).lines().last().unwrap(), r"| a\|b \*c\* &lt;i&gt;\\n\[x\](y) \_z\_ a_b |");
}
