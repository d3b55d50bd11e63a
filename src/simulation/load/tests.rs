use super::*;

fn requests(text: &str) -> Vec<(f64, f64)> {
    match table::read(text).unwrap_or_else(|error| panic!("{text:?}: {error}")).0 {
        Pattern::Requests { each, .. } => each,
        rates => panic!("{text:?} gave {rates:?}"),
    }
}

fn refusal(text: &str) -> String {
    format!("{:#}", table::read(text).err().unwrap_or_else(|| panic!("{text:?} was accepted")))
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for text in [
        "timestamp,input_tokens,output_tokens\n0,1000,10\n1.5,50,2000\n20,0,7\n",
        "\u{feff}TIMESTAMP;ContextTokens;GeneratedTokens\r\n0;1.000;10\r\n1,5;50;2.000\r\n20;0;7\r\n\u{1a}",
        "Requests to chat\nDate,2026-03-01\n\n Time \t Prompt Tokens \tCompletion-Tokens\n\n20\t0\t7\n\t\t\n0\t1 000\t10\n1.5\t50\t2000",
        "sep=,\rid,\"Output tokens\",Time (ms),input_length,\r1,10,500,\"1,000\",\r2,\"2,000\",2000,50,\r3,7,20500,0,\r",
        "time|tokens\n1772388000000|30\n# a note\n1772388001500|2001\ntime|tokens\n1772388020000|7.0\n",
        "Date;Time;Tokens\n31.12.2025;23:59:50;30\n31.12.2025;23:59:51,5;2001\n01.01.2026;00:00:10;7\n",
    ] {
        assert_eq!(requests(text), [(0.0, 30.0), (1.5, 2001.0), (20.0, 7.0)], "{text:?}");
    }
}

#[test]
fn dates_are_read_in_any_usual_spelling() {
    for later in [
        "2026-03-14 18:00:30",
        "2026-03-14T18:00:30.000Z",
        "2026-03-14t19:00:30+01:00",
        "2026/03/14 13:30:30 -0430",
        "14.03.2026 18:00:30",
        "3/14/26 6:00:30 PM",
        "14-Mar-2026 18:00:30 UTC",
        "Sat, 14 Mar 2026 18:00:30 GMT",
        "March 14th, 2026 at 6:00:30pm",
        "14/Mar/2026:18:00:30 +0000",
    ] {
        assert_eq!(requests(&format!("time;x\n2026-03-14 18:00;\n{later};"))[1].0, 30.0, "{later}");
    }
    assert_eq!(requests("date,hour\n2026-03-01,23\n2026-03-02,1\n")[1].0, 7200.0);
    assert_eq!(requests("11:59:00 am\n12:00:30 pm\n")[1].0, 90.0);
    assert_eq!(requests("time\n01/02/2026 10:00\n01/02/2026 10:07\n")[1].0, 420.0);
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    for (text, cause) in [
        ("", "it is empty"),
        ("time\n\n", "no rows"),
        ("\nwhen,size\n1,2\n", "line 2: no header names a column of times"),
        ("time,tokens\n1,2\n\n\nsoon,3\n", "line 5: \"soon\" in \"time\" is no time"),
        ("time,tokens\r\n1,2\r\n2,-3", "line 3: \"-3\" in \"tokens\" is no whole number"),
        ("time,tokens\n1,2\n2\n", "line 3: the cell for \"tokens\" is empty"),
        ("time,tokens\n1,2,000\n", "line 2: it has 3 cells"),
        ("time,rate\n1,2\n#N/A,3\n", "line 3: #N/A is a spreadsheet's error"),
        ("time,rate\n1,NaN\n", "line 2: \"NaN\""),
        ("time,rate\n1,2\n", "two times or more"),
        ("time,rps,rpm\n", "line 1: \"rps\" and \"rpm\" mean the same"),
        ("time\n2026-02-30 10:00\n", "line 2"),
        ("time\n2026-02-03 10:00\n17\n", "line 3"),
        ("time\n01/02/2026 10:00\n02/02/2026 10:00\n", "the day or the month first"),
        ("time\n13/02/2026\n02/13/2026\n", "line 3: \"02/13/2026\" in \"time\" is written one way, and line 2"),
        ("time;rate\n0;1,250\n60;2\n", "decimals or thousands"),
        ("time,sum(rate(x))\n0,1\n15,4\n30,2\n", "call it rate"),
        ("time,rate\n23:59,1\n00:00,1\n", "pass midnight"),
        ("time\n1.70016E+09\n", "line 2: \"1.70016E+09\" in \"time\" has lost"),
        ("date,seconds\n2026-03-01,5\n", "line 2: \"5\" beside a date"),
        ("time\n\x1b[2J\n", "\\u{1b}[2J"),
    ] {
        assert!(refusal(text).contains(cause), "{text:?}: {}", refusal(text));
    }
}

#[test]
fn a_series_gives_as_many_requests_as_it_says() {
    for text in [
        "seconds,rate\n0,50\n60,0\n120,100\n180,100\n",
        "Date/Time,req/s\n0,50\n60,0\n120,100\n180,100\n",
        "time,reqs\n0,3000\n60,0\n120,6000\n180,6000\n",
        "minute,rpm\n3,6000\n2,6000\n1,0\n0,3000\n",
        "time,requests\n10:00,3000\n10:02,2000\n10:02,4000\n10:03,6000\n",
    ] {
        let load = table::read(text).unwrap().0.play(1.0, None, 1).unwrap();
        let in_minute = |minute| load.requests.iter().filter(|request| request.at().0 / 60_000 == minute).count();
        assert_eq!(
            (load.seconds, [0, 1, 2, 3].map(|minute| (in_minute(minute) + 250) / 500)),
            (240, [6, 0, 12, 12]),
            "{text}"
        );
    }
}

#[test]
fn requests_stamped_to_the_minute_are_spread_over_it() {
    let load = table::read(&format!("time\n{}10:01", "10:00\n".repeat(600))).unwrap().0.play(2.5, None, 1).unwrap();
    let early = load.requests.iter().filter(|request| request.at().0 < 30_000).count();
    assert!(
        load.seconds == 120 && (1450..1550).contains(&load.requests.len()) && (680..820).contains(&early),
        "{early}"
    );
}

#[test]
fn shapes_have_their_rates_and_limits_are_kept() {
    let play = |text, times, seconds: Option<u64>| {
        let duration = seconds.map(Duration::from_secs);
        Shape::parse(text).unwrap()?.pattern(duration)?.play(times, duration, 1)
    };
    for (shape, mean) in [("steps:2,10,0", 4.0), ("ramp:0,8", 4.0), ("Bursts: 2, 12", 4.0), ("daily:0,1", 0.5)] {
        let load = play(shape, 1.0, None).unwrap();
        assert!((load.requests.len() as f64 / f64::from(load.seconds) / mean - 1.0).abs() < 0.03, "{shape}");
    }
    for (shape, times, seconds, cause) in [
        ("steps:1,x", 1.0, None, "\"x\" is no number"),
        ("ramp:1", 1.0, None, "two rates"),
        ("steps:0", 1.0, None, "no requests"),
        ("steps:1e9", 1.0, None, "the limit is 50000000"),
        ("steps:1", 1e6, None, "the limit is 50000000"),
        ("steps:1", 1.0, Some(u64::MAX), "31 days"),
        ("steps:1", 1.0, Some(0), "under 10s"),
    ] {
        assert!(play(shape, times, seconds).unwrap_err().to_string().contains(cause), "{shape}");
    }
}
