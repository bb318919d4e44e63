//! The profiles of vendors' adapters. Each file gives its sources, and marks what is a guess.

mod efa;
mod mlx5;

use super::model::Profile;
use super::soft::SOFT;

/// Every profile, the default first.
pub static ALL: &[&Profile] = &[&SOFT, &mlx5::MLX5, &efa::EFA];
