//! How many counters each hardware block can count at once.

use crate::rocm::devices::Gfx;

type Blocks = &'static [(&'static str, usize)];

const GFX9: Blocks = &[
    ("SQ", 8),
    ("SPI", 6),
    ("TCA", 4),
    ("TCC", 4),
    ("TCP", 4),
    ("CPC", 2),
    ("CPF", 2),
    ("GRBM", 2),
    ("TA", 2),
    ("TD", 2),
];
const GFX10: Blocks = &[("SQ", 8), ("GL2C", 4), ("GRBM", 2), ("TA", 2)];
const GFX11: Blocks = &[("SQ", 8), ("GL2C", 4), ("TCP", 4), ("GRBM", 2), ("TA", 2)];
const GFX12: Blocks = &[("SQ", 16), ("GL2C", 4), ("TCP", 4), ("GRBM", 2), ("TA", 2)];
/// The GPUs for which AMD's aqlprofile 7.2.4 gave these figures.
const MEASURED: [&str; 9] =
    ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201"];

/// The limit of a block on the GPUs of this family, if it is known.
pub fn limit(gfx: Gfx, block: &str) -> Option<usize> {
    let blocks = match gfx.parts() {
        (9, ..) => GFX9,
        (10, ..) => GFX10,
        (11, ..) => GFX11,
        (12, 0, _) => GFX12,
        _ => return None,
    };
    blocks.iter().find(|(name, _)| *name == block).map(|(_, limit)| *limit)
}

/// Whether the limits are known of this very GPU, and not only of others in its family.
pub fn is_measured(gfx: Gfx) -> bool {
    MEASURED.contains(&gfx.to_string().as_str())
}
