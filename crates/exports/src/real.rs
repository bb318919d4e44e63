//! What the library of `--real` exports: the calls that it wraps, and the C library's that it watches.
//!
//! A wrapped call has the version that the other tables give it.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use crate::library::{Body, Export, Group, Library, Node, node, works};
use crate::{efa, host, ibverbs, link, mlx5, rdmacm};

/// It takes the place of the core.
pub const SONAME: &str = "libsoftverbs-real.so.0";
/// What is preloaded: an empty filter over it. musl ignores that, and would fail on the library.
pub const FILTER: &str = "libsoftverbs-real-filter.so.0";

const WRAPPED: &[Group] = &[
    works(
        "entry::plain",
        "ibv_get_device_list ibv_fork_init ibv_create_comp_channel ibv_import_pd ibv_import_dm
         ibv_create_comp_cntr ibv_query_device ibv_query_port _ibv_query_gid_ex ibv_query_port_speed
         _ibv_query_comp_cntr_caps ibv_query_gid ibv_query_pkey ibv_get_pkey_index ibv_init_ah_from_wc
         _ibv_query_gid_table ibv_create_ah_from_wc ibv_alloc_buf ibv_dealloc_pd
         ibv_destroy_comp_channel ibv_modify_srq ibv_query_srq ibv_destroy_comp_cntr ibv_query_qp
         ibv_attach_mcast ibv_detach_mcast ibv_query_ece ibv_set_ece ibv_qp_attach_comp_cntr
         rdma_create_event_channel rdma_get_devices rdma_getaddrinfo rdma_create_id rdma_create_ep
         rdma_destroy_id rdma_migrate_id rdma_set_option rdma_bind_addr rdma_listen rdma_resolve_addr
         rdma_resolve_route rdma_resolve_addrinfo rdma_query_addrinfo rdma_get_request rdma_create_qp
         rdma_create_qp_ex rdma_create_srq rdma_create_srq_ex rdma_init_qp_attr rdma_reject
         rdma_reject_ece rdma_establish rdma_notify rdma_set_local_ece rdma_get_remote_ece
         rdma_join_multicast rdma_join_multicast_ex rdma_leave_multicast rdma_write_cm_event",
    ),
    works(
        "entry::context",
        "ibv_open_device ibv_import_device ibv_close_device ibv_alloc_pd ibv_create_cq",
    ),
    works(
        "entry::queues",
        "ibv_resize_cq ibv_destroy_cq ibv_create_srq ibv_destroy_srq ibv_create_ah ibv_destroy_ah",
    ),
    works("entry::qp", "ibv_create_qp ibv_modify_qp ibv_destroy_qp"),
    works(
        "entry::memory",
        "ibv_reg_mr ibv_reg_mr_iova ibv_reg_mr_iova2 ibv_reg_mr_ex ibv_reg_buf_mr ibv_reg_dmabuf_mr
         ibv_import_mr ibv_dereg_mr ibv_rereg_mr",
    ),
    works("entry::events", "ibv_get_cq_event ibv_get_async_event"),
    works("entry::cm", "rdma_connect rdma_accept rdma_disconnect rdma_get_cm_event"),
    works(
        "entry::vendors",
        "mlx5dv_create_cq mlx5dv_init_obj mlx5dv_devx_obj_create mlx4dv_init_obj manadv_init_obj
         efadv_create_cq efadv_create_qp_ex efadv_create_driver_qp efadv_query_qp_wqs",
    ),
];

/// Of these two vendor libraries, softverbs has no version of its own.
const MLX4: Library = library("libmlx4.so.1", &[node("MLX4_1.0", &[works("", "mlx4dv_init_obj")])]);
const MANA: Library = library("libmana.so.1", &[node("MANA_1.0", &[works("", "manadv_init_obj")])]);
const ORIGINALS: &[Library] =
    &[ibverbs::LIBRARY, rdmacm::LIBRARY, mlx5::LIBRARY, efa::LIBRARY, MLX4, MANA];

const C_LIBRARY: Library = Library {
    private: &[
        host::FREE,
        host::HEAP,
        host::EXEC,
        host::OPENING,
        host::PROFILING,
        works("entry::lookup", "dlsym dlvsym"),
    ],
    ..library(
        host::LIBRARY.soname,
        &[
            node("GLIBC_2.2.5", &[host::MAPPINGS]),
            node("GLIBC_2.17", &[host::MAPPINGS]),
            node("GLIBC_2.27", &[host::PROTECTION_KEYS]),
        ],
    )
};

const fn library(soname: &'static str, nodes: &'static [Node]) -> Library {
    Library { soname, nodes, private_nodes: &[], private: &[] }
}

/// The part of `original` that is wrapped. Only build scripts call this, so it may leak.
fn wrapped_part(original: &Library) -> Library {
    let wrapper = |Export { name, superseded, .. }| {
        let group =
            WRAPPED.iter().find(|group| group.names.split_whitespace().any(|it| it == name));
        group.filter(|_| !superseded).map(|group| Group { names: name, ..*group })
    };
    let nodes = original
        .nodes
        .iter()
        .map(|it| node(it.name, Vec::from_iter(it.exports().filter_map(wrapper)).leak()));
    library(original.soname, Vec::from_iter(nodes.filter(|it| !it.groups.is_empty())).leak())
}

/// All that it exports.
pub fn libraries() -> Vec<Library> {
    ORIGINALS.iter().map(wrapped_part).chain([C_LIBRARY]).collect()
}

/// The build script of `softverbs-real`: writes the files that it includes.
pub fn write_sources() -> Result<(), Box<dyn Error>> {
    let (mut originals, mut arms) = (String::new(), String::new());
    for library in ORIGINALS.iter().map(wrapped_part) {
        for Export { name, node, body, .. } in library.exports() {
            let (Body::Works(module), Some(version)) = (body, node) else { continue };
            let stem = library.link_name().trim_end_matches(".so");
            writeln!(
                originals,
                "pub static {name}: Original = Original::new({stem:?}, c{name:?}, c{version:?});"
            )?;
            writeln!(arms, "b{name:?} => (&originals::{name}, crate::{module}::{name} as Slot),")?;
        }
    }
    let wrappers = format!(
        "fn find_wrapper(name: &[u8]) -> Option<(&'static Original, Slot)> {{\n\
         Some(match name {{\n{arms}_ => return None,\n}})\n}}\n"
    );
    let folder = env::var("OUT_DIR")?;
    fs::write(Path::new(&folder).join("originals.rs"), originals)?;
    fs::write(Path::new(&folder).join("wrappers.rs"), wrappers)?;
    link::write_stubs(&libraries(), &[])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wrapped_call_has_one_version() {
        let mut exported: Vec<_> = ORIGINALS
            .iter()
            .flat_map(|it| Vec::from_iter(wrapped_part(it).exports()))
            .map(|it| it.name)
            .collect();
        let mut wrapped: Vec<_> =
            WRAPPED.iter().flat_map(|it| it.names.split_whitespace()).collect();
        exported.sort_unstable();
        wrapped.sort_unstable();
        assert_eq!(exported, wrapped);
    }
}
