//! Finds the header of a CSV file, and tells from it what the file holds.

use super::model::Fault;

/// How many lines may stand above the header.
const MOST_TITLE_LINES: usize = 20;

/// The columns that are read. Their order and their neighbours differ between ROCm's releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Guid,
    Kind,
    Start,
    End,
    Process,
    Thread,
    Correlation,
    Dispatch,
    Agent,
    Kernel,
    Domain,
    Function,
    Direction,
    Source,
    Destination,
    Counter,
    Value,
    Node,
    AgentType,
    Product,
    Name,
    Total,
    Operation,
}

/// In the order of [`Column`].
const TITLES: [&str; 23] = [
    "Guid",
    "Kind",
    "Start_Timestamp",
    "End_Timestamp",
    "Process_Id",
    "Thread_Id",
    "Correlation_Id",
    "Dispatch_Id",
    "Agent_Id",
    "Kernel_Name",
    "Domain",
    "Function",
    "Direction",
    "Source_Agent_Id",
    "Destination_Agent_Id",
    "Counter_Name",
    "Counter_Value",
    "Logical_Node_Id",
    "Agent_Type",
    "Product_Name",
    "Name",
    "TotalDurationNs",
    "Operation",
];

/// What the first rocprof and rocprof-compute call some of them.
const OLDER_TITLES: [(&str, Column); 4] =
    [("BeginNs", Column::Start), ("EndNs", Column::End), ("GPU_ID", Column::Agent), ("pid", Column::Process)];

impl Column {
    /// Its title, as AMD spells it.
    pub fn title(self) -> &'static str {
        TITLES[self as usize]
    }
}

/// What the rows of a file are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Kernels,
    Calls,
    Copies,
    Counters,
    Agents,
}

/// The header of one of rocprofv3's files.
pub struct Header {
    pub content: Content,
    pub delimiter: u8,
    /// How many bytes and lines come before it.
    pub offset: usize,
    pub lines_above: u64,
    /// How many cells a whole row has.
    pub width: usize,
    /// Whether the titles are in quotes, as AMD writes them and spreadsheets do not.
    pub is_quoted: bool,
    /// How many of a kernel trace's columns are counters, as in `SQ_WAVES`.
    pub counters: usize,
    places: [Option<usize>; TITLES.len()],
}

fn is_counter(title: &[u8]) -> bool {
    let title = title.trim_ascii().strip_prefix(b"\"").unwrap_or(title.trim_ascii());
    let is_capital = |word: &[u8]| word.len() > 1 && !word.iter().any(u8::is_ascii_lowercase);
    title.split(|byte| *byte == b'_').take(2).filter(|word| is_capital(word)).count() == 2
}

/// The letters and digits of a title, in lower case.
fn letters(title: &[u8]) -> impl Iterator<Item = u8> {
    title.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase)
}

impl Header {
    /// The header among the first bytes of a file.
    pub fn find(head: &[u8]) -> Result<Self, Fault> {
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let (mut offset, mut lines_above) = (0, 0);
        for line in head.split_inclusive(is_break).take(2 * MOST_TITLE_LINES) {
            for delimiter in *b",;\t|" {
                if line.contains(&delimiter)
                    && let Some(header) = Self::of(line, delimiter)?
                {
                    if !line.last().is_some_and(is_break) {
                        return Err(Fault::Stub);
                    }
                    return Ok(Self { offset, lines_above, ..header });
                }
            }
            offset += line.len();
            lines_above += u64::from(line.ends_with(b"\n"));
        }
        if head.len() < 1024 && !head.iter().any(is_break) {
            return Err(Fault::Stub);
        }
        Err(Fault::Foreign(
            "it is neither a rocpd database, nor JSON, nor a CSV file with the columns of rocprofv3's traces"
                .into(),
        ))
    }

    fn of(line: &[u8], delimiter: u8) -> Result<Option<Self>, Fault> {
        use Column::*;
        let mut places = [None; TITLES.len()];
        let mut repeated = None;
        let (mut width, mut counters, mut older) = (0, 0, Vec::new());
        for (place, cell) in line.split(|byte| *byte == delimiter).enumerate() {
            if letters(cell).next().is_some() {
                width = place + 1;
            }
            let is_titled = |title: &str| letters(title.as_bytes()).eq(letters(cell));
            if let Some(known) = TITLES.into_iter().position(is_titled) {
                repeated = places[known].replace(place).map(|_| TITLES[known]).or(repeated);
            } else if let Some((_, column)) = OLDER_TITLES.iter().find(|(title, _)| is_titled(title)) {
                older.push((*column, place));
            } else {
                counters += usize::from(is_counter(cell));
            }
        }
        for (column, place) in older {
            places[column as usize].get_or_insert(place);
        }
        let has = |column: Column| places[column as usize].is_some();
        let (content, needed): (_, &[_]) = if has(Counter) {
            (Content::Counters, &[Kernel, Dispatch, Value])
        } else if has(Kernel) && [Start, End, Agent].into_iter().any(has) {
            (Content::Kernels, &[Start, End])
        } else if has(Function) && has(Domain) {
            (Content::Calls, &[Start, End])
        } else if has(Direction) && has(Source) {
            (Content::Copies, &[Start, End])
        } else if has(AgentType) && has(Node) {
            (Content::Agents, &[])
        } else if has(Kind) && has(Operation) && has(Start) {
            return Err(Fault::Foreign(
                "it holds allocations of memory or scratch, which a report leaves out".into(),
            ));
        } else if has(Name) && has(Total) {
            return Err(Fault::Foreign(
                "it holds statistics, and the trace is in the files beside it".into(),
            ));
        } else {
            return Ok(None);
        };
        if let Some(missing) = needed.iter().find(|column| !has(**column)) {
            return Err(Fault::unreadable(format!("it has no column {}", missing.title())));
        }
        if let Some(title) = repeated {
            return Err(Fault::unreadable(format!("it has two columns {title}")));
        }
        let is_quoted = line.starts_with(b"\"");
        let counters = if content == Content::Kernels { counters } else { 0 };
        Ok(Some(Self { content, delimiter, offset: 0, lines_above: 0, width, is_quoted, counters, places }))
    }

    /// Where a column is, if the file has it.
    pub fn place(&self, column: Column) -> Option<usize> {
        self.places[column as usize]
    }
}
