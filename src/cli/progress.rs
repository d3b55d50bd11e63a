//! How far a long command has come, on standard error. A short one says nothing.

use std::{
    io,
    io::{IsTerminal, Write},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const QUIET: Duration = Duration::from_secs(2);
/// A terminal's line is drawn over; a log gets a new one each time.
const REDRAW: Duration = Duration::from_millis(200);
const NEW_LINE: Duration = Duration::from_secs(5);

pub struct Progress {
    /// The share of each run that is done, and when to speak next.
    state: Mutex<(Vec<f64>, Instant)>,
    began: Instant,
    activity: &'static str,
}

impl Progress {
    pub fn new(activity: &'static str, runs: usize) -> Self {
        Self { state: Mutex::new((vec![0.0; runs], Instant::now() + QUIET)), began: Instant::now(), activity }
    }

    pub fn note(&self, run: usize, done: f64) {
        let (shares, next) = &mut *self.state.lock();
        shares[run] = done;
        if Instant::now() >= *next {
            let (pause, end) = if io::stderr().is_terminal() { (REDRAW, '\r') } else { (NEW_LINE, '\n') };
            *next = Instant::now() + pause;
            let _ = write!(
                io::stderr(),
                "{}: {:3.0}%{end}",
                self.activity,
                shares.iter().sum::<f64>() * 100.0 / shares.len() as f64
            );
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.began.elapsed() >= QUIET && io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "{:20}\r", "");
        }
    }
}
