revisions: [cat-v1, claude-bash-v1, claude-read-v1, sent-v1]
kind: read
vectors:
- text: plain
  gives: [plain]
  claude-read-v1: [plain, plain]
  sent-v1: [plain, plain, plain, plain, plain]
- text: "one\ntwo\n"
  gives: ["one\ntwo\n"]
  claude-bash-v1: ["one\ntwo"]
  claude-read-v1: ["one\ntwo\n", "one\ntwo"]
  sent-v1: ["one\ntwo\n", "one\ntwo", "one\ntwo\n", "one\ntwo", "one\ntwo"]
- text: "\n \n  indented \n\n"
  gives: ["\n \n  indented \n\n"]
  claude-bash-v1: ['  indented']
  claude-read-v1: ["\n \n  indented \n\n", "\n \n  indented \n"]
  sent-v1: ["\n \n  indented \n\n", indented, "\n \n  indented \n\n", "\n \n  indented \n", indented]
- text: "\ufeffone\r\ntwo\r\n"
  gives: ["\uFEFFone\r\ntwo\r\n"]
  claude-bash-v1: ["\uFEFFone\r\ntwo"]
  claude-read-v1: ["one\ntwo\n", "one\ntwo"]
  sent-v1: ["\uFEFFone\r\ntwo\r\n", "\uFEFFone\r\ntwo", "one\ntwo\n", "one\ntwo", "one\ntwo"]
- text: ""
  gives: ['']
  claude-read-v1: ['', '']
  sent-v1: ['', '', '', '', '']
