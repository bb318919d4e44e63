//! Has the C compiler compare every type and constant with rdma-core's headers.
//!
//! The installed headers may be older than ours. Set `SOFTVERBS_TEST_RDMA_CORE` to the prefix of
//! an installation of the newest rdma-core to check what they lack as well.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

pub struct Layout {
    pub name: &'static str,
    /// For a type without a name in C, `outer.field`.
    pub place: &'static str,
    pub size: usize,
    pub align: usize,
    /// Name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

const TYPES: &[&[Layout]] = &[
    cm::LAYOUTS,
    context::LAYOUTS,
    cq::LAYOUTS,
    device::LAYOUTS,
    efa::LAYOUTS,
    event::LAYOUTS,
    flow::LAYOUTS,
    kernel::LAYOUTS,
    memory::LAYOUTS,
    mlx5::LAYOUTS,
    qp::LAYOUTS,
    umad::LAYOUTS,
    wr::LAYOUTS,
];

const INCLUDES: &str = "#include <infiniband/verbs.h>\n#include <infiniband/sa.h>\n\
                        #include <rdma/ib_user_sa.h>\n#include <rdma/rdma_cma.h>\n\
                        #include <infiniband/mlx5dv.h>\n\
                        #include <infiniband/efadv.h>\n\
                        #include <infiniband/ib.h>\n#include <infiniband/umad.h>\n";

/// What rdma-core 44 lacks. Nothing else may go unchecked.
const NEWER: &str = "IBV_FLUSH_MR IBV_FLUSH_RANGE IBV_QP_EX_WITH_FLUSH
    active_speed_ex alloc_buf alloc_dmah dealloc_dmah dm_export_dmabuf_fd free_buf
    ibv_mr_init_attr reg_mr_ex wr_flush IBV_RATE_800_GBPS IBV_RATE_1200_GBPS IBV_REG_MR_MASK_ADDR
    ibv_comp_cntr ibv_comp_cntr_caps ibv_comp_cntr_init_attr ibv_qp_attach_comp_cntr_attr
    IBV_COMP_CNTR_TYPE_BYTES IBV_COMP_CNTR_TYPE_WRS IBV_ODP_SUPPORT_ATOMIC_WRITE IBV_ODP_SUPPORT_FLUSH
    inline_buf_size_ex efadv_sq_depth_attr efadv_rq_depth_attr efadv_mr_attr efadv_qp wc_is_unsolicited
    IBV_REG_MR_MASK_BUF IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC
    fds ooo_recv_wrs_caps max_dc_rd_atom max_dc_init_rd_atom MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM
    devx umad_ca_pair RAI_DNS RAI_SA IBV_REG_MR_MASK_IOVA IBV_REG_MR_MASK_FD IBV_REG_MR_MASK_FD_OFFSET";

impl Layout {
    /// Equalities in C that hold if the headers agree, leaving out the fields in `absent`.
    fn claims(&self, absent: &[&str]) -> Vec<String> {
        let c = match self.place.split_once('.') {
            Some((outer, path)) => format!("__typeof__(((struct {outer} *)0)->{path})"),
            None => format!("struct {}", self.name),
        };
        let fields = self.fields.iter().filter(|(name, ..)| !absent.contains(name));
        let relation = if fields.clone().count() == self.fields.len() { "==" } else { "<=" };
        let mut claims = vec![
            format!("sizeof({c}) {relation} {}", self.size),
            format!("_Alignof({c}) == {}", self.align),
        ];
        for (name, offset, size) in fields {
            let name = name.trim_start_matches("r#");
            claims.push(format!("sizeof((({c} *)0)->{name}) == {size}"));
            claims.push(match self.name {
                "verbs_context" => {
                    format!("sizeof({c}) - offsetof({c}, {name}) == {}", self.size - offset)
                }
                _ => format!("offsetof({c}, {name}) == {offset}"),
            });
        }
        claims
    }
}

/// Runs the C compiler on `source`, and returns its output or its complaints.
fn compile(mode: &str, include: &Path, source: &str) -> Result<String, String> {
    let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
        .args([mode, "-xc", "-", "-I"])
        .arg(include)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    cc.stdin.take().unwrap().write_all([INCLUDES, source].concat().as_bytes()).unwrap();
    let output = cc.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn verify(include: &Path, claims: &[String]) -> Result<String, String> {
    let source: String = claims.iter().map(|c| format!("_Static_assert({c}, \"\");\n")).collect();
    compile("-fsyntax-only", include, &source)
}

fn check_headers(include: &Path, absent: &[&str]) {
    let types = TYPES.iter().copied().flatten().filter(|layout| !absent.contains(&layout.name));
    let constants = constants::CONSTANTS
        .iter()
        .chain(cm::CONSTANTS)
        .chain(flow::CONSTANTS)
        .chain(mlx5::CONSTANTS);
    let constants = constants.filter(|(name, _)| !absent.contains(name));
    let claims: Vec<_> = types
        .flat_map(|layout| layout.claims(absent))
        .chain(constants.map(|(name, value)| format!("{name} == {value}u")))
        .collect();
    verify(include, &claims).unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
fn types_and_constants_match_the_headers() {
    let installed = Path::new("/usr/include");
    let text = compile("-E", installed, "").expect("the headers of libibverbs-dev");
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let mut absent: Vec<_> =
        NEWER.split_whitespace().filter(|name| !words.contains(name)).collect();
    // Older headers have this name too, in another structure.
    absent.extend(absent.contains(&"ooo_recv_wrs_caps").then_some("reg_c0"));
    check_headers(installed, &absent);

    if let Some(prefix) = std::env::var_os("SOFTVERBS_TEST_RDMA_CORE") {
        check_headers(&Path::new(&prefix).join("include"), &[]);
    }
}

#[test]
fn swapped_fields_are_noticed() {
    let fields = &[("addr", 0, 8), ("lkey", 8, 4), ("length", 12, 4)];
    let wrong = Layout { name: "ibv_sge", place: "", size: 16, align: 8, fields };
    let complaints = verify(Path::new("/usr/include"), &wrong.claims(&[])).unwrap_err();
    assert_eq!(complaints.matches("static assertion failed").count(), 2, "{complaints}");
}
