//! What a pod sends is put together within bounds and made safe to show, and any text is a size or none.
#![no_main]

#[path = "../../../src/fleet/frame.rs"]
mod frame;
#[path = "../../../src/fleet/pods/quantity.rs"]
mod quantity;

const ROOM: usize = 1000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let mut decoder = frame::Decoder::new(ROOM);
    for line in text.split('\n') {
        quantity::bytes(line);
        let Some((_, json)) = decoder.take(line) else { continue };
        assert!(json.len() <= ROOM + line.len());
        let Ok(mut value) = serde_json::from_str(&json) else { continue };
        frame::make_safe(&mut value);
        assert!(!value.as_str().is_some_and(|text| text.contains(char::is_control)));
    }
    let (json, mut decoder) = (serde_json::to_string(&text).unwrap(), frame::Decoder::new(1 << 30));
    let lines = frame::lines("n1", &json);
    assert!(lines.iter().all(|line| line.len() <= 1024));
    let heard: Vec<_> = lines.iter().filter_map(|line| decoder.take(&line[..line.len() - 1])).collect();
    assert_eq!(heard, [("n1".into(), json)]);
});
