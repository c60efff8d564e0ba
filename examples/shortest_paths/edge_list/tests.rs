use clap::Parser;

use super::*;
use crate::Arguments;

/// The edges as `source|target|weight`, with ` / ` between them, or else the error.
fn read(text: &str, options: &str) -> Result<String, String> {
    let arguments = Arguments::parse_from(["test"].into_iter().chain(options.split_whitespace()));
    let (graph, _) = parse(text, &arguments.options).map_err(|error| format!("{error:#}"))?;
    let show = |edge: &Edge<i64>| {
        format!("{}|{}|{}", graph.names[edge.from], graph.names[edge.to], graph.value(edge.weight))
    };
    Ok(graph.edges.iter().map(show).collect::<Vec<_>>().join(" / "))
}

#[test]
fn every_form_gives_the_same_edges() {
    let forms = [
        "A,B,1.5\nB,C,-2",
        "sep=;\nA;B;1,5\n;;\nB;C;-2;\n",
        "A\tB\t1.5\n\nB\tC\t-2\n",
        "  A   B \t1,5 # a note\nB C -2\n",
        "A, \"B\" , 1.5 \n\"B\",\"C\",\"-2\"\n",
        "# it's \"odd\n% roads from here to there\nA B 1.5\n// A C 1\nB C -2\nC A inf\n",
        "Cost (€),id,To,From\n1.5,7,B,A\n-2,8,C,B\n",
        "source,note,target,weight,time\nA,\"two\n# \"\"lines\"\"\n\",B,1.5,9\nB,,C,-2\n",
        "# weight FromNodeId ToNodeId\n1.5 A B\n-2 B C\n",
        "Roads, 2024\n\nsrc;dst;w\nA;B;15e-1\n\u{feff}src;dst;w\nB;C;−2\n",
    ];
    for text in forms {
        assert_eq!(read(text, "").as_deref(), Ok("A|B|1.5 / B|C|-2"), "{text}");
    }
}

#[test]
fn encodings_line_ends_and_accents_make_no_difference() {
    for end in ["\n", "\r\n", "\r"] {
        let plain = format!("nai\u{308}ve{end}🦀\u{fffd}{end}");
        let marked = format!("\u{feff}{plain}");
        let [little, big] = [u16::to_le_bytes, u16::to_be_bytes]
            .map(|bytes| Vec::from_iter(marked.encode_utf16().flat_map(bytes)));
        for bytes in [plain.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(common::decode(bytes).unwrap(), "naïve\n🦀\u{fffd}\n");
        }
    }
}

#[test]
fn other_encodings_and_archives_are_refused() {
    let cases: [(&[u8], _); 7] = [
        (b"Latin-1\r\nna\xefve", 2),
        (b"U\0T\0F\0-\x001\x006\0", 1),
        (b"\xff\xfe\n\0\0\xd8a\0", 2),
        (b"a\nb\0", 2),
        (b"\xff\xfea\0b", 1),
        (b"\xff\xfe\0\0a\0\0\0", 1),
        (b"\x1f\x8b\x08\0", 1),
    ];
    for (bytes, line) in cases {
        let cause = format!("line {line}: a NUL or undecodable byte");
        common::assert_fails(common::decode(bytes), &cause);
    }
}

#[cfg(feature = "fuzz")]
#[test]
fn no_damage_makes_the_reader_panic() {
    let samples = [
        "A,B,1.5\nB,C,-2",
        "sep=;\nsrc;dst;w\nA;B;1,5\n;;\nB;C;−2e1;\n",
        "# weight from to\n1.5 \"A a\" B # a note\ninf B C\n",
        "source,note,target,weight\r\nA,\"two\n\"\"lines\"\"\",B,1.5\r\n",
    ];
    testkit::fuzz(&samples, |bytes| {
        common::decode(bytes).is_ok_and(|text| read(&text, "").is_ok())
    });
}

#[test]
fn names_are_any_text() {
    let cases = [
        ("\"Bay, North\",Pier # 4,1", "Bay, North|Pier # 4|1"),
        ("\"Bay, North\" \"a \"\"b\"\"\" 1", "Bay, North|a \"b\"|1"),
        ("12\" pipe,a;b,1", "12\" pipe|a;b|1"),
        ("007 7 1\nNaN 東京 2", "007|7|1 / NaN|東京|2"),
        ("source,target,1\n\"#a\",#b,2", "source|target|1 / #a|#b|2"),
        ("a\u{a0}b,a b,1\u{202f}000", "a b|a b|1000"),
        ("A B\nB C", "A|B|1 / B|C|1"),
    ];
    for (text, edges) in cases {
        assert_eq!(read(text, "").as_deref(), Ok(edges), "{text}");
    }
}

#[test]
fn what_is_ambiguous_asks_for_the_option_that_settles_it() {
    let cases = [
        ("A;B;1.234", "--decimal comma", "A|B|1234"),
        ("A,B,\"1,234\"", "--decimal point", "A|B|1234"),
        ("here,there,toll\nA,B,1", "--header", "A|B|1"),
        ("parent,child\nA,B", "--header", "A|B|1"),
        ("u v\nv w", "--no-header", "u|v|1 / v|w|1"),
        ("s t\nu v\na b", "--no-header", "s|t|1 / u|v|1 / a|b|1"),
        ("from,to\nA,to", "--header", "A|to|1"),
        ("0,1,2\nA,B,1", "--no-header", "0|1|2 / A|B|1"),
        ("from,to,cost,time\nA,B,1,2", "--columns from,to,time", "A|B|2"),
        ("from,to,toll\nA,B,5", "--columns from,to", "A|B|1"),
        ("9 1 2 5", "--columns 2,3,4", "1|2|5"),
        ("Gate 1,Gate 2", "--delimiter comma", "Gate 1|Gate 2|1"),
        ("A,B,1\n%,B,2", "--no-comments", "A|B|1 / %|B|2"),
        ("A,B,1\n#a,B,2", "--no-comments", "A|B|1 / #a|B|2"),
    ];
    for (text, options, edges) in cases {
        let (message, option) = (read(text, "").unwrap_err(), options.split(' ').next().unwrap());
        assert!(message.starts_with("line ") && message.contains(option), "{message}");
        assert_eq!(read(text, options).as_deref(), Ok(edges), "{text}");
    }
}

#[test]
fn other_weights_settle_the_decimal_mark() {
    assert_eq!(read("A;B;1.234\nB;C;0,5", "").unwrap(), "A|B|1234 / B|C|0.5");
    assert_eq!(read("A;B;1.234\nB;C;0.5", "").unwrap(), "A|B|1.234 / B|C|0.5");
    assert_eq!(read("A,B,1.234", "").unwrap(), "A|B|1.234");
}

#[test]
fn broken_lines_are_named() {
    let cases = [
        ("# nothing\n", "it holds no edges"),
        ("from,to,weight\n", "it holds no edges"),
        ("A", "line 1: \"A\": expected two names and a weight"),
        ("A,B,NaN", "line 1: \"A,B,NaN\": \"NaN\" is no weight"),
        ("A,B,1\n\n# c\nB,C,NaN", "line 4: \"B,C,NaN\": the weight \"NaN\" is not a number"),
        ("A,B,1\nB,C,-inf", "the weight \"-inf\" is not a number"),
        ("A,B,1\nB,C", "line 2: \"B,C\": the weight is missing"),
        ("A,B,\nB,C,1", "does it lack a weight?"),
        ("A,B,1\n,C,1", "the source is missing"),
        ("A,B,1\nB,C,1,5", "line 1 has 3 fields, but this has 4"),
        ("A B 1\nB 1", "line 1 has 3 fields, but this has 2"),
        ("A,B,1\n\"B,C,1\nC,D,1", "line 2: \"\\\"B,C,1\": a quote is never closed"),
        ("A,B,1\n\"B,C,1\nC\",D,1", "the source spans lines"),
        ("A;B;1.5\nB;C;2,5", "line 2: \"2,5\" has another decimal mark than \"1.5\" on line 1"),
        ("%%MatrixMarket matrix\n2 2 1\n1 2 5", "Matrix Market"),
    ];
    for (text, cause) in cases {
        let message = read(text, "").unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn reading_stops_at_the_first_node_too_many() {
    let star: String = (1..MAX_NODES).map(|node| format!("hub,{node},1\n")).collect();
    assert!(read(&star, "").is_ok());
    let message = read(&(star + "hub,extra,1\nbroken"), "").unwrap_err();
    assert!(message.contains("\"hub,extra,1\": the graph has more than 4000 nodes"), "{message}");
}
