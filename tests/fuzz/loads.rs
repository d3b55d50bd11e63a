//! Load files, from their text to the requests that are played.

use super::{decisions::assert_printable, fuzz};
use crate::simulation::load::{Pattern, file};

#[test]
fn load_files() {
    let seeds = [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2026-03-01 10:00:00.25,100,20\n2026-03-01T11:00:30+01:00,5,1\n",
        "Load\n\nDate;Time;Requests\n13.03.2026;10:00;15\n13.03.2026;10:01;\"2\"\nTotal;;17\n",
        "seconds\trps\n0\t2,5\n30\t1e1\n",
        "1772359200000\n1772359260000\n",
        "time,tokens\n3/1/2026 9:05 PM,7\n3/1/2026 9:06 PM,\n3/1/2026 9:06 PM,8\n",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,374,44\n14.3,396,109\n",
        "Series;Time;Value\na;10:00;4 req/s\na;10:01;1.2K req/min\nb;10:01;null\n",
        "Time,a,b\n10:00,4 req/s,1 rps\n10:01,2 req/s,\n",
        "metric_name,timestamp\nhttp_reqs,1772359200\nvus,1772359201\nhttp_reqs,1772359220\n",
        r#"[{"timestamp": 0, "input_length": 5, "output_length": 1, "hash_ids": []}, {"timestamp": 15000, "input_length": 2, "output_length": 9}]"#,
        r#"{"start_times": [5.5, 9, 25.5], "input_lens": [1, 2, 3], "output_lens": [4, 0, 6]}"#,
        r#"{"status": "success", "data": {"resultType": "matrix", "result": [{"metric": {}, "values": [[0, "1"], [15, "2"]]}]}}"#,
    ];
    fuzz(&seeds, 600, |input| {
        let text = String::from_utf8_lossy(input);
        let read = |text: &str, unit| file::read(text, unit).map_err(|error| format!("{error:#}"));
        let Ok(load) = read(&text, None).inspect_err(|why| assert_printable(why)) else { return false };
        load.notes.iter().chain(&load.columns).for_each(|line| assert_printable(line));
        let (Pattern::Requests { each, .. } | Pattern::Rates { each, .. }) = &load.pattern;
        assert!(each.is_sorted_by_key(|(at, _)| *at));
        assert!(each.iter().all(|(at, amount)| at.is_finite() && *at >= 0.0 && amount.is_finite() && *amount >= 0.0));

        let from_windows = format!("\u{feff}{}\r\n", text.replace("\r\n", "\n").replace('\n', "\r\n"));
        assert_eq!(read(&from_windows, None).unwrap().pattern, load.pattern);

        let expected = match &load.pattern {
            Pattern::Requests { .. } => each.len() as f64,
            Pattern::Rates { end, .. } => {
                let ends = each.iter().skip(1).map(|(at, _)| *at).chain([end.ceil()]);
                each.iter().zip(ends).map(|((from, rate), until)| (until - from) * rate).sum()
            }
        };
        // Many requests only take longer.
        let times = (500.0 / expected).min(1.0);
        if let Ok(played) = load.pattern.play(times, None, 1) {
            let (count, expected) = (played.requests.len() as f64, expected * times);
            let chance =
                if matches!(load.pattern, Pattern::Rates { .. }) { 7.0 * (expected.sqrt() + 1.0) } else { 0.0 };
            assert!((count - expected).abs() <= chance, "{count} requests for {expected}");
            let end = i64::from(played.seconds) * 1000;
            assert!(played.requests.iter().all(|own| own.at().0 < end && own.size.is_finite() && own.size > 0.0));
        }
        true
    });
}
