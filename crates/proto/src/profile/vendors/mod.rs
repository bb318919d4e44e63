//! The profiles of vendors' adapters. Each file gives its sources, and marks what is a guess.
//!
//! A limit that a file leaves out is that of the adapter `soft`: the hardware's is higher, or unknown.

mod base;
mod bnxt_re;
mod efa;
mod erdma;
mod hfi1;
mod hns;
mod ipath;
mod irdma;
mod mana;
mod mlx4;
mod mlx5;
mod mthca;
mod pvrdma;
mod qedr;

use super::model::Profile;
use super::soft::SOFT;

/// Every profile, the default first.
pub static ALL: &[&Profile] = &[
    &SOFT,
    &mlx5::MLX5,
    &mlx4::MLX4,
    &efa::EFA,
    &bnxt_re::BNXT_RE,
    &erdma::ERDMA,
    &hns::HNS,
    &irdma::IRDMA,
    &mana::MANA,
    &mthca::MTHCA,
    &qedr::QEDR,
    &pvrdma::PVRDMA,
    &ipath::IPATH,
    &hfi1::HFI1,
];
