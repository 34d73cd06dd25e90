use serde_json::{Value, json};

use crate::gpu::kernel_dir;
use crate::release::kernel_names;
use crate::release::model::{Contents, FileReport, Group, Report, Traits};
use crate::report::document::{Cell, Column, Document};
use crate::report::page::Page;
use crate::report::{markdown, text};
use crate::support::size;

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
    let archs = kernel_dir::archs_in_name;
    assert_eq!(archs("Kernels.so-000-gfx90a-xnack-.hsaco"), ["gfx90a:xnack-"]);
    assert_eq!(archs("TensileLibrary_lazy_gfx1100.dat"), ["gfx1100"]);
    assert_eq!(archs("x_gfx10-3-generic.co"), ["gfx10-3-generic"]);
    assert!(archs("TensileLibrary_Type_HH_fallback.dat").is_empty());
    assert_eq!(kernel_dir::blas_folder("a.zip!/hipBLASLt/library/gfx942/x.co").unwrap(), "a.zip!/hipBLASLt/library");
    assert_eq!(kernel_dir::loose_folder("gfx1100.zip!/kernels/gfx942/x.co"), "gfx1100.zip!/kernels");
}

#[test]
fn names_stay_text_in_markdown() {
    let mut document = Document::default();
    document.table(&[Column::Text("File")], vec![vec![Cell::Text("a|b *c* <i>\n[x](y) _z_ a_b".to_owned())]]);
    assert_eq!(markdown::render(&document).lines().last().unwrap(), r"| a\|b \*c\* &lt;i&gt;\\n\[x\](y) \_z\_ a_b |");
}

#[test]
fn a_kernel_belongs_to_the_template_that_its_name_begins_with() {
    for (kernel, template) in [
        ("void ns::scale<float, (op)2>(float*)", "ns::scale"),
        ("void (anonymous namespace)::gdn<16>(args)", "(anonymous namespace)::gdn"),
        ("void cast<&repeat(float, float)>(float*)", "cast"),
        ("plain(vector<float, 2>*)", "plain"),
        ("extern_c", "extern_c"),
        ("Cijk_Ailk_Bljk_HHS_BH_MT128x128x16_MI16x16x16x1_SN", "Cijk_Ailk_Bljk_HHS_BH"),
        ("random_MT19937", "random_MT19937"),
        ("<odd>", "<odd>"),
        ("", ""),
    ] {
        assert_eq!(kernel_names::template_of(kernel), template);
    }
}

#[test]
fn a_narrow_table_loses_its_bar_then_its_optional_columns_and_the_start_of_a_path() {
    let mut document = Document::default();
    let columns = [Column::Number("Size"), Column::OptionalNumber("Count"), Column::Bar, Column::Path("File")];
    let path = Cell::Text("release/linux/x86_64/lib/libggml-hip.so".to_owned());
    document.table(&columns, vec![vec![Cell::Size(5), Cell::Count(7), Cell::Bar { part: 1, whole: 4 }, path]]);
    let within = |width| text::render_within(&document, width);
    assert_eq!(within(59), "Size  Count         File\n 5 B      7  █████  release/linux/x86_64/lib/libggml-hip.so\n");
    assert_eq!(within(43), "Size  Count  File\n 5 B      7  …nux/x86_64/lib/libggml-hip.so\n");
    assert_eq!(within(21), "Size  File\n 5 B  …libggml-hip.so\n(--wide adds Count)\n");
    assert_eq!(within(0), "Size  File\n 5 B  …-hip.so\n(--wide adds Count)\n");
}

#[test]
fn a_page_names_the_largest_kernels_and_sums_the_others() {
    let kernels = (1..=25_003).map(|size| (format!("void fill<{size}>(int*)"), size)).collect();
    let file = FileReport {
        size: 1 << 30,
        groups: [(Traits::default(), Group { count: 1, stored_size: 1 << 30, unpacked_size: 1 << 30 })].into(),
        arch_sizes: [("gfx90a".to_owned(), 1 << 30)].into(),
        arch_contents: [("gfx90a".to_owned(), Contents { kernels, ..Contents::default() })].into(),
        ..FileReport::default()
    };
    let measured = &Report { files: vec![file], ..Report::default() };
    let page = Page { subject: "", verdict: None, measured, old: None, rows: &[], top: 1 }.render().unwrap();
    let (_, from_tree) = page.split_once("id=\"tree\">").unwrap();
    let tree: Value = serde_json::from_str(from_tree.split_once("</script>").unwrap().0).unwrap();
    // A file, its GPU code, an architecture and a template.
    let parts = tree.pointer(&format!("/root{}/children", "/children/0".repeat(4))).unwrap().as_array().unwrap();
    let rest = parts.last().unwrap();
    assert_eq!((parts.len(), &rest["size"], &rest["unnamed"]), (25_001, &json!(1 + 2 + 3), &json!(3)));
    assert_eq!(tree["strings"][rest["name"].as_u64().unwrap() as usize], "(3 smaller kernels)");
}
