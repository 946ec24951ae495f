//! The bias search as a pure function: AMD's cases, captured loads and a modelled loader.

use crate::process::parse_maps;
use crate::resolve::{Candidate, Mismatch, candidates, unique};
use elf_fixtures::elf::{Capture, Holes, Layout, Mapping, Model, Permissions, Segment};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::support::{PAGE, headers, mappings, seeded};

const B: i64 = 0x10_0000;

fn search(layout: &Layout, modelled: &[Mapping]) -> Vec<Candidate> {
    candidates(&headers(layout), &mappings(modelled))
}

fn survivors(candidates: &[Candidate]) -> Vec<u64> {
    candidates.iter().filter(|candidate| candidate.mismatch.is_none()).map(|fit| fit.bias as u64).collect()
}

/// Segments as (offset, address, size).
fn layout(segments: &[(u64, u64, u64)], permissions: Permissions) -> Layout {
    let segment = |&(offset, vaddr, filesz)| Segment { offset, vaddr, filesz, memsz: filesz, permissions };
    Layout { segments: segments.iter().map(segment).collect(), relro: None }
}

/// Read-only mappings as (start, end, offset), in pages from `B`.
fn pages(rows: &[(i64, i64, u64)]) -> Vec<Mapping> {
    let address = |page| (B + page * PAGE as i64) as u64;
    let mapping = |&(start, end, offset)| Mapping {
        start: address(start),
        end: address(end),
        offset: offset * PAGE,
        permissions: Permissions::R,
    };
    rows.iter().map(mapping).collect()
}

#[test]
fn amds_cases_give_amds_answers() {
    let usual = [(0, 0, 0x800), (0x1000, 0x1000, 0x800), (0x2000, 0x2000, 0x800), (0x3000, 0x3000, 0)];
    let bias = |segments: &[_], rows: &[_]| unique(&search(&layout(segments, Permissions::R), &pages(rows)));
    assert_eq!(bias(&usual, &[(0, 1, 0), (1, 2, 1), (2, 3, 2)]), Some(B));
    assert_eq!(bias(&usual, &[(0, 1, 0), (1, 3, 1)]), Some(B));
    assert_eq!(bias(&usual, &[(-4, -3, 2), (0, 1, 0), (1, 2, 1), (2, 3, 2)]), Some(B));
    assert_eq!(bias(&usual, &[(-4, -3, 2), (0, 1, 0), (1, 3, 1)]), Some(B));
    assert_eq!(bias(&[(0x1000, 0x2000, 0x800)], &[(1, 3, 0)]), Some(B));
    assert_eq!(bias(&usual, &[(0, 1, 0), (1, 3, 2)]), None);
    assert_eq!(bias(&usual, &[(0, 2, 0)]), None);
    assert_eq!(bias(&usual, &[(0, 1, 0), (1, 3, 1), (0x100, 0x101, 0), (0x101, 0x103, 1)]), None);
}

#[test]
fn each_candidate_says_why_it_fell() {
    let segments = [(0, 0, 0x800), (0x1000, 0x1000, 0x800)];
    let found = search(&layout(&segments, Permissions::R), &pages(&[(0, 1, 0), (1, 2, 2)]));
    assert_eq!(
        found.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "bias 0xff000: segment 0 would not be mapped",
            "bias 0x100000: segment 1 would be at the wrong file offset"
        ]
    );
    let found = search(&layout(&segments, Permissions::RX), &pages(&[(0, 2, 0)]));
    assert_eq!(found, [Candidate { bias: B, mismatch: Some(Mismatch::NotExecutable(0)) }]);
}

#[test]
fn an_object_loaded_below_its_link_address_has_a_negative_bias() {
    let found = search(&layout(&[(0, 0x30_0000, 0x800)], Permissions::R), &pages(&[(0, 1, 0)]));
    assert_eq!(unique(&found), Some(-0x20_0000));
    assert_eq!(found[0].to_string(), "bias -0x200000: fits");
}

#[test]
fn every_captured_load_gives_its_bias() {
    for capture in Capture::all() {
        let parsed = parse_maps(&capture.maps()[..]).unwrap();
        assert_eq!(survivors(&candidates(&headers(&capture.layout), &parsed)), [capture.bias], "{capture}");
    }
}

#[test]
fn candidates_grow_no_faster_than_mappings() {
    let Capture { layout, bias, mut mappings, .. } = Capture::all().swap_remove(0);
    let shadow = |n: u64| Mapping {
        start: n * 16 * PAGE,
        end: (n * 16 + 1) * PAGE,
        offset: n % 4 * PAGE,
        ..mappings[0]
    };
    mappings.extend((1..20_000).map(shadow).collect::<Vec<_>>());
    let found = search(&layout, &mappings);
    assert_eq!(survivors(&found), [bias]);
    assert!(found.len() <= mappings.len() * layout.segments.len());
}

/// Layouts as linkers make them: headers, code, then data, at any distance in the file and in memory.
fn invented_layout(page: u64) -> impl Strategy<Value = Layout> {
    vec((1..3 * page, 0..2 * page, 0..3u64), 3..7).prop_map(move |parts| {
        let (mut offset, mut vaddr) = (0, 0);
        let mut layout = Layout::default();
        for (n, &(filesz, padding, gap)) in parts.iter().enumerate() {
            let permissions = match n {
                1 => Permissions::RX,
                _ if n + 1 == parts.len() || n > 2 => Permissions::RW,
                _ => Permissions::R,
            };
            layout.segments.push(Segment { offset, vaddr, filesz, memsz: filesz, permissions });
            offset += filesz + padding;
            vaddr = (vaddr + filesz).next_multiple_of(page) + gap * page + offset % page;
        }
        layout
    })
}

/// A layout, a loader for it and a bias.
fn load() -> impl Strategy<Value = (Layout, Model, u64)> {
    let captured: Vec<_> = Capture::all().into_iter().map(|capture| (capture.layout, PAGE)).collect();
    let invented = select(&[PAGE, 0x4000, 0x1_0000, 0x20_0000])
        .prop_flat_map(|page| (invented_layout(page), Just(page)));
    let holes = select(&[Holes::Unmapped, Holes::NoAccess, Holes::LikeFirstSegment]);
    let permissions = select(&[Permissions::NONE, Permissions::R, Permissions::RX, Permissions::RW]);
    let shadows = vec((-24..48i64, 1..16u64, 0..8u64, permissions), 0..8);
    (
        prop_oneof![select(captured), invented],
        holes,
        any::<bool>(),
        vec(0..24u64, 0..8),
        shadows,
        64..1u64 << 20,
    )
        .prop_map(|((layout, page_size), holes, merge, splits, shadows, place)| {
            let (bias, base) = (place * page_size, layout.segments[0].vaddr);
            // Code and data that both happen to be in place would be a second load.
            let has_code = shadows.iter().any(|shadow| shadow.3.execute);
            let shadows = shadows.into_iter().filter(|shadow| !(has_code && shadow.3.write));
            let shadows = shadows.map(|(page, length, offset, permissions)| {
                let start = (bias + base).wrapping_add_signed(page * page_size as i64);
                Mapping { start, end: start + length * page_size, offset: offset * page_size, permissions }
            });
            let splits = splits.iter().map(|page| base + page * page_size).collect();
            (layout, Model { page_size, holes, merge, splits, shadows: shadows.collect() }, bias)
        })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_modelled_load_gives_back_its_bias_in_any_order(
        (layout, bias, shuffled) in load().prop_flat_map(|(layout, model, bias)| {
            let shuffled = Just(model.load(&layout, bias)).prop_shuffle();
            (Just(layout), Just(bias), shuffled)
        })
    ) {
        prop_assert_eq!(unique(&search(&layout, &shuffled)), Some(bias as i64));
    }

    #[test]
    fn a_duplicated_load_is_refused((layout, model, bias) in load(), gap in 0..4u64) {
        let model = Model { shadows: Vec::new(), ..model };
        let first = model.load(&layout, bias);
        let second = bias + (first[first.len() - 1].end - first[0].start) + gap * model.page_size;
        let found = search(&layout, &[first, model.load(&layout, second)].concat());
        prop_assert_eq!(unique(&found), None);
        prop_assert_eq!(survivors(&found), [bias, second]);
    }
}
