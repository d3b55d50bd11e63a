use super::*;

/// As with `--time-unit s`, wherever the file leaves the unit open.
fn read(text: &str) -> Result<Pattern> {
    let read = file::read(text, None);
    let asks = read.as_ref().is_err_and(|error| error.to_string().contains("give --time-unit"));
    Ok(if asks { file::read(text, Some(1.0)) } else { read }?.pattern)
}

fn requests(text: &str) -> Vec<(f64, f64)> {
    match read(text).unwrap_or_else(|error| panic!("{text:?}: {error}")) {
        Pattern::Requests { each, .. } => each,
        rates => panic!("{text:?} gave {rates:?}"),
    }
}

fn refusal(text: &str) -> String {
    format!("{:#}", read(text).err().unwrap_or_else(|| panic!("{text:?} was accepted")))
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
        ("time,rate\n1,2\n2\n", "line 3: the cell for \"rate\" is empty"),
        ("time,tokens\n1,\n", "no rows; left out 1 row with no token count, on line 2"),
        ("seconds;rate\n0;1.250\n60;2\n", "decimals or thousands"),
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
        ("time,in_flight\n0,1\n15,4\n30,2\n", "call it rate"),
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
        let load = read(text).unwrap().play(1.0, None, 1).unwrap();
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
    let load = read(&format!("time\n{}10:01", "10:00\n".repeat(600))).unwrap().play(2.5, None, 1).unwrap();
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

#[test]
fn only_the_http_reqs_rows_of_k6_are_requests() {
    let request = |at| {
        ["http_reqs", "http_req_duration", "data_sent"].map(|metric| format!("{metric},{at},1.000000,,200\n")).concat()
    };
    let rows: String = (1_772_388_000..1_772_388_012).map(request).collect();
    let header = "metric_name,timestamp,metric_value,check,status\n";
    assert_eq!(
        requests(&format!("{header}vus,1772387990,5,,\n{rows}")),
        (0..12).map(|at| (f64::from(at), 1.0)).collect::<Vec<_>>()
    );
    assert_eq!(requests(&format!("Metric Name,Timestamp,Metric Value,Check,Status\n{rows}")).len(), 12);
    assert!(refusal(&format!("{header}vus,1772387990,5,,\n")).contains("no http_reqs rows"));

    let point = |metric, second| {
        format!(
            r#"{{"type":"Point","metric":"{metric}","data":{{"time":"2026-03-01T10:00:{second}+01:00","value":1}}}}"#
        )
    };
    assert_eq!(
        requests(&[point("http_reqs", "00.5"), point("vus", "07"), point("http_reqs", "20.5")].join("\n")),
        [(0.0, 1.0), (20.0, 1.0)]
    );
}

#[test]
fn a_trace_in_json_lines_means_the_same_however_it_was_saved() {
    let lines = |keys: [&str; 3], times: [&str; 3], end: &str| {
        let [time, input, output] = keys;
        let rows = times.into_iter().zip([(1000, 10), (50, 2000), (0, 7)]);
        rows.map(|(at, (inputs, outputs))| {
            format!(r#"{{"{time}": {at}, "{input}": {inputs}, "{output}": {outputs}, "hash_ids": [1]}}{end}"#)
        })
        .collect::<String>()
    };
    let mooncake = ["timestamp", "input_length", "output_length"];
    for text in [
        lines(mooncake, ["0", "1500", "20000"], "\n"),
        lines(mooncake, [r#""0""#, r#""1500""#, r#""20000""#], "\n"),
        format!("\u{feff}{}", lines(mooncake, ["0", "1500.0", "2e4"], "\r\n\r\n")),
        lines(mooncake, ["1772388000000", "1772388001500", "1772388020000"], "\n"),
        lines(["time", "prompt_tokens", "completion_tokens"], ["0", "1.5", "20"], "\n"),
        lines(["ms", "input_tokens", "output_tokens"], ["0", "1500", "20000"], "\n"),
    ] {
        assert_eq!(requests(&text), [(0.0, 30.0), (1.5, 2001.0), (20.0, 7.0)], "{text}");
        assert!(matches!(file::read_sizes(&text).unwrap().0, SizeMix::Sampled(sizes) if sizes.len() == 3));
    }
}

fn range_answer(result: &str) -> String {
    format!(r#"{{"status": "success",{}"data": {{"resultType": "matrix", "result": [{result}]}}}}"#, "\n")
}

#[test]
fn exports_of_a_rate_add_their_series_up() {
    for text in [
        &range_answer(
            r#"{"metric": {"pod": "a"}, "values": [[1772388000.5, "3"], [1772388060.5, "1200"]]},
               {"metric": {"pod": "b"}, "values": [[1772388000.5, "1"]]}"#,
        ),
        "sep=;\r\nSeries;Time;Value\r\n\"a\";2026-03-01T10:00:00Z;3\r\n\"a\";2026-03-01T10:01:00Z;1200\r\nb;2026-03-01T10:00:00Z;1\r\nb;2026-03-01T10:01:00Z;null",
        "\u{feff}\"Time\",\"chat\",\"p95\"\n2026-03-01 10:00:00,4 req/s,80 ms\n2026-03-01 10:01:00,1.20K req/s,90 ms\n",
        "Time,rps,error_rate(%)\n10:00,4,1\n10:01,1200,1\n",
        "timestamps,rps\n1772388000000,4\n1772388060000,1200\n",
        "Timestamp,Name,Requests/s\n0,/chat,4\n0,Aggregated,4\n60,/chat,1200\n60,Aggregated,1200\n",
        "Time;a;b\n2026-03-01 10:00:00;150 req/min;1,5 req/s\n2026-03-01 10:01:00;72K req/min;\n",
        "Time,\"sum(rate(requests_total{a=\"\"b\"\"}[1m]))\"\n1772388000000,4\n1772388060000,1200\n",
    ] {
        let pattern = read(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(pattern, Pattern::Rates { each: vec![(0.0, 4.0), (60.0, 1200.0)], end: 120.0 }, "{text}");
    }
}

#[test]
fn an_export_that_may_mean_something_else_is_refused() {
    let counter: Vec<String> = (0..40).map(|step| format!("[{}, \"{}\"]", step * 15, 5000 + step * 60)).collect();
    for (text, cause) in [
        (
            "{\"seconds\": 0, \"tokens\": 5}\n\n{\"delay\": 9, \"tokens\": 5}",
            "line 3: the cell for \"seconds\" is empty",
        ),
        ("{\"seconds\": 0}\n{\"seconds\": ", "line 2"),
        ("[{\"seconds\": 0},\n 7]", "line 2: it is no JSON object"),
        (r#"{"status": "error", "errorType": "bad_data", "error": "parse error"}"#, "parse error"),
        (r#"{"status": "success", "data": {"resultType": "vector", "result": []}}"#, "query_range"),
        (&range_answer(""), "found no series"),
        (&range_answer(r#"{"metric": {"__name__": "requests_total"}, "values": [[0, "1"]]}"#), "sum(rate("),
        (&range_answer(r#"{"metric": {}, "values": [[0, "NaN"]]}"#), "is no rate"),
        (&range_answer(&format!(r#"{{"metric": {{}}, "values": [{}]}}"#, counter.join(","))), "counter"),
        ("Series;Time;Value\na;10:00;80 ms\n", "line 2: \"80 ms\""),
        ("Time,a,Total\n10:00,1 req/s,1 req/s\n", "\"Total\" should not be added"),
        ("Time,a,b\n10:00,1 req/s,NaN\n10:01,1 req/s,2 req/s\n", "\"NaN\""),
        ("Time,sum(rate(a[1m])),b\n10:00,1,2\n10:01,1,2\n", "\"b\" has numbers with no unit"),
        ("Time,a\n10:00,120 req/m\n10:01,120\n", "\"a\" has numbers with no unit"),
        ("Time,60 * sum(rate(a[1m]))\n10:00,120\n10:01,120\n10:02,120\n", "evenly spaced"),
        ("Series;Time;Value\na;10:00:00;4\na;10:01:00;4\nb;10:00:15;6\nb;10:01:15;6\n", "at different times"),
        ("Time;requests\n10:00;980\n10:01;1.200\n", "decimals or thousands"),
        ("time,num_model_requests,tokens\n0,400,9\n60,400,9\n120,400,9\n", "call it requests"),
        ("Time,a\n02:30,1 req/s\n02:30,2 req/s\n", "line 3: \"a\" has a value"),
    ] {
        assert!(refusal(text).contains(cause), "{text:?}: {}", refusal(text));
    }
}

fn span(text: &str, time_unit: Option<f64>) -> Result<u32, String> {
    let load = file::read(text, time_unit).and_then(|file| file.pattern.play(1.0, None, 1));
    load.map(|load| load.seconds).map_err(|error| error.to_string())
}

#[test]
fn times_are_in_the_unit_that_the_file_proves_or_the_user_names() {
    let trace = |last: &str, more: &str| {
        let row = |at| format!(r#"{{"timestamp": {at}, "input_length": 500, "output_length": 100{more}}}"#);
        [row("0"), row(last)].join("\n")
    };
    for (text, unit) in [
        (&*trace("14399.013", ""), 1.0),
        (&trace("14399.013", r#", "hash_ids": [1]"#), 1.0),
        (&trace("14399500", ""), 0.001),
        ("timestamp,input_length,output_length\n0,500,100\n14399500,500,100\n", 0.001),
        ("times\n0\n14399.5\n", 1.0),
        ("0\n239.99\n", 60.0),
        // A machine's uptime is no time since 1970.
        ("time\n50000000000000\n64399500000000\n", 1e-9),
    ] {
        assert!(span(text, None).unwrap_err().contains("give --time-unit"), "{text}");
        assert_eq!(span(text, Some(unit)), Ok(14_400), "{text}");
    }
    for text in [
        &*trace("14399500", r#", "hash_ids": [1]"#),
        "timestamp,input_length,output_length,hash_ids\n0,500,100,[1]\n14399500,500,100,[2]\n",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,374,44\n14399.5,396,109\n",
        "Time (s)\n0\n14399.5\n",
        "time\n1772388000000000\n1772402399500000\n",
    ] {
        assert_eq!(span(text, None), Ok(14_400), "{text}");
    }
    assert!(span("seconds\n0\n60\n", Some(0.001)).unwrap_err().contains("remove --time-unit"));
}

#[test]
fn a_count_with_a_fraction_is_refused_until_it_is_called_a_rate() {
    let export = |name: &str, [low, high]: [&str; 2]| {
        let row = |step: u64| {
            format!("{},{}\n", 1_772_388_000_000 + step * 15_000, if step.is_multiple_of(2) { low } else { high })
        };
        format!("\"Time\",\"{name}\"\n{}", (0..40).map(row).collect::<String>())
    };
    assert!(refusal(&export("Requests", ["1.87", "2.13"])).contains("call the column rate"));
    assert!(refusal(&export("Requests", ["1.870", "2.130"])).contains("decimals or thousands"));
    let load = read(&export("rate", ["1.87", "2.13"])).unwrap().play(1.0, None, 1).unwrap();
    assert!((1100..1300).contains(&load.requests.len()));
}

#[test]
fn the_detailed_result_of_vllms_benchmark_is_a_trace() {
    let summary = r#""completed": 3, "total_input_tokens": 1050, "burstiness": Infinity, "date": "20260301-100000""#;
    let detailed = format!(
        r#"{{{summary}, "start_times": [8120.25, 8121.75, 8130.0, 8140.25], "input_lens": [1000, 50, 9, 0],
            "output_lens": [10, 2000, 0, 7], "errors": ["", "", "timeout", ""], "itls": [[0.01], [], [], []]}}"#
    );
    let file = file::read(&detailed, None).unwrap();
    assert_eq!(file.notes, ["left out 1 row of a failed request"]);
    assert!(file.pattern.has_tokens());
    assert_eq!(requests(&detailed), [(0.0, 30.0), (1.5, 2001.0), (20.0, 7.0)]);
    assert!(matches!(file::read_sizes(&detailed).unwrap().0, SizeMix::Sampled(sizes) if sizes.len() == 3));
    assert!(refusal(&format!("{{{summary}}}")).contains("--save-detailed"));
    assert!(refusal(&format!("{detailed}\n{detailed}")).contains("several runs"));
    assert!(refusal(&detailed.replace("8130.0, ", "")).contains("differ in length"));
}

#[test]
fn failed_requests_and_totals_are_left_out_with_a_note() {
    let objects = [
        r#"{"seconds": 0, "error": "timeout"}"#,
        r#"{"seconds": 1, "input_tokens": 50, "output_tokens": 9}"#,
        r#"{"seconds": 2, "input_tokens": 50, "output_tokens": NaN}"#,
        r#"{"seconds": 21, "input_tokens": 50, "output_tokens": 4}"#,
    ];
    let failed = "left out 2 rows with no token count, the first on line 1";
    for (text, note) in [
        (&*objects.join("\n"), failed),
        (&format!("[{}]", objects.join(",\n")), failed),
        ("seconds,tokens\n1,10\n2,N/A\n21,5\n", "left out 1 row with no token count, on line 3"),
        ("seconds,tokens\n1,10\n21,5\nTotal,15\n", "left out 1 row of totals or averages, on line 4"),
        (
            "id,seconds,tokens\nGrand Total:,,15\na,1,10\ntotal,21,5\n",
            "left out 1 row of totals or averages, on line 2",
        ),
    ] {
        assert_eq!(requests(text), [(0.0, 10.0), (20.0, 5.0)], "{text}");
        assert_eq!(file::read(text, None).unwrap().notes, [note], "{text}");
    }
    let rates = read("Time,chat\n10:00,4 req/s\n10:01,2 req/s\nTotal,6 req/s\n").unwrap();
    assert_eq!(rates, Pattern::Rates { each: vec![(0.0, 4.0), (60.0, 2.0)], end: 120.0 });
    let (sizes, notes) = file::read_sizes("id,input_tokens,output_tokens\na,5,1\nb,5,\nSum,10,1\n").unwrap();
    assert_eq!((sizes, notes.len()), (SizeMix::Sampled(vec![Tokens { input: 5, output: 1 }]), 2));
}

#[test]
fn an_export_of_1500_series_adds_up_and_so_does_one_that_begins_late() {
    let names: String = (0..1500).map(|number| format!(",pod-{number}")).collect();
    let rows: String = (0..20).map(|minute| format!("\n10:{minute:02}{}", ",2 req/s".repeat(1500))).collect();
    let each = (0..20).map(|minute| (f64::from(minute) * 60.0, 3000.0)).collect();
    assert_eq!(read(&format!("Time{names}{rows}")).unwrap(), Pattern::Rates { each, end: 1200.0 });

    let rows: String = (0..1100).map(|second| format!("{second},1 req/s,\n")).collect();
    let late = read(&format!("seconds,a,b\n{rows}1100,1 req/s,4 req/s")).unwrap();
    assert!(matches!(late, Pattern::Rates { each, .. } if each[1100] == (1100.0, 5.0)));
}

#[test]
fn too_many_rows_are_refused_before_any_is_parsed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, vec![b'\n'; 51_000_000]).unwrap();
    assert!(file::text_of(file.reopen().unwrap()).unwrap_err().to_string().contains("more than 50000000 rows"));
}

#[test]
fn the_name_of_a_column_is_shown_without_its_control_characters() {
    for rows in ["\n10:00\n10:01", ",a\n10:00,1 rps\n10:01,1 rps"] {
        assert_eq!(file::read(&format!("ti\u{9b}me{rows}"), None).unwrap().columns[0], "ti\\u{9b}me");
    }
}

#[test]
fn json_behind_a_comment_or_a_code_fence_is_refused_for_that_line() {
    for first in ["# requests", "// requests", "```json"] {
        let refusal = refusal(&format!("{first}\n{{\"time\": \"2026-03-01T10:00:00Z\"}}\n"));
        assert!(refusal.starts_with("it is not JSON") && refusal.contains("line 1 "), "{refusal}");
    }
}
