revisions: [listed-tests-v1]
kind: listed
vectors:
- {must_pass: [own], file: '["b", "a"]', gives: [own, b, a]}
- {must_pass: [a], file: "\ufeff[\"b\",\r\n \"a\"]", gives: [a, b]}
- {must_pass: [], file: "[]", gives: []}
- {must_pass: [a], file: "a\nb", gives: refused}
- {must_pass: [a], file: "[1]", gives: refused}
