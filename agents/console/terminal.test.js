import assert from "node:assert/strict";
import { test } from "node:test";
import { Emulator } from "./static/terminal/emulator.js";
import { encodeKey, encodePaste } from "./static/terminal/keys.js";
import { maxHistory } from "./static/terminal/screen.js";

const textOf = (lines) => lines.map((line) => line.map((cell) => cell.text).join("").trimEnd()).join("|");

// In these tests, ^ stands for the escape character.
function after(output, reply = () => {}) {
  const emulator = new Emulator(6, 4, reply);
  emulator.write(output.replaceAll("^", "\x1b"));
  return emulator;
}

const rows = "1\r\n2\r\n3\r\n4";

for (const [name, output, want] of [
  ["wrapping waits for the next character", "abcdef\r\ng", "abcdef|g||"],
  ["a long line wraps", "abcdefg", "abcdef|g||"],
  ["wrapping can be off", "^[?7labcdefgh", "abcdeh|||"],
  ["backspace and return overwrite", "abc\bX\rY", "YbX|||"],
  ["a tab stops at the edge", "a\tb", "a    b|||"],
  ["the cursor stays on the screen", "^[99;99Hx^[99A^[99Dy", "y|||     x"],
  ["erasing a line's parts", "abcdef^[3G^[K\r\nabcdef^[3G^[1K\r\nabcdef^[2G^[2X", "ab|   def|a  def|"],
  ["erasing after a full line", "abcdef^[K\r\ng", "abcdef|g||"],
  ["erasing below", `${rows}^[2;1H^[J`, "1|||"],
  ["erasing above", `${rows}^[3;1H^[1J`, "|||4"],
  ["inserting and deleting cells", "abcdef^[2G^[2@\r\nabcdef^[2G^[2P", "a  bcd|adef||"],
  ["insert mode", "abc\r^[4hX^[4lY", "XYbc|||"],
  ["a region scrolls alone", `${rows}^[2;3r^[3;1H\nx`, "1|3|x|4"],
  ["scrolling back", `${rows}^[H^Mx`, "x|1|2|3"],
  ["inserting lines in a region", `${rows}^[1;3r^[2;1H^[L`, "1||2|4"],
  ["deleting more lines than there are", `${rows}^[2;1H^[99M`, "1|||"],
  ["origin mode", "^[2;3r^[?6h^[Ha^[9;1Hb", "|a|b|"],
  ["the other screen leaves no trace", "ab^[?1049h^[Hfull^[?1049lc", "abc|||"],
  ["a saved cursor", "a^7^[3;3Hb^8c", "ac||  b|"],
  ["line drawing", "^(0lqk^(Bq", "┌─┐q|||"],
  ["repeating", "-^[3b", "----|||"],
  ["a wide character does not straddle the edge", "abcde漢", "abcde|漢||"],
  ["half a wide character is blanked", "漢字^[2Gx", " x字|||"],
  ["a mark joins its letter", "e\u0301^[2Gx", "e\u0301x|||"],
  ["titles, clipboard writes and queries are dropped", "^]0;title\x07a^]52;c;eA==^\\b^P+q544e^\\c^[>4;2md^[?1$pe", "abcde|||"],
  ["a reset", `${rows}^[2;3r^(0^cq`, "q|||"],
]) {
  test(name, () => assert.equal(textOf(after(output).screen.lines), want));
}

test("colours and effects", () => {
  const styles = after("^[1;31ma^[22;38;5;196;48;2;1;2;3mb^[0;38:2::4:5:6;104mc^[;58;5;1;4md^[m^[44m^[K").screen.lines[0].map((cell) => cell.style);
  assert.deepEqual(styles.slice(0, 5), [
    { bold: true, colour: "var(--ansi-1)" },
    { bold: false, dim: false, colour: "rgb(255,0,0)", background: "rgb(1,2,3)" },
    { colour: "rgb(4,5,6)", background: "var(--ansi-12)" },
    { underline: true },
    { background: "var(--ansi-4)" },
  ]);
});

test("only the cursor's place and the terminal's kind are reported", () => {
  const replies = [];
  after("ab^[6n^[c^]0;rm -rf\x07^[21t^]52;c;?\x07", (text) => replies.push(text));
  assert.deepEqual(replies, ["\x1b[1;3R", "\x1b[?1;2c"]);
});

test("history has what left the main screen, within its bound", () => {
  const emulator = after(`${rows}\r\n5^[?1049h\n\n\n\n^[?1049l`);
  emulator.resize(6, 2);
  assert.equal(`${textOf(emulator.main.history)} ${textOf(emulator.screen.lines)}`, "1|2|3 4|5");
  emulator.write("\n".repeat(5 * maxHistory));
  assert.ok(emulator.main.history.length <= 2 * maxHistory);
});

test("any output leaves a sound screen, however it is split", () => {
  let seed = 1;
  const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
  const pick = (choices) => choices[below(choices.length)];
  const number = () => pick(["", 0, 1, 2, 3, 5, 7, 38, 1e30]);
  const piece = () =>
    pick([
      () => pick([..."ab漢😀\u0301\r\n\b\t\x1b\x18\x07]"]),
      () => `\x1b[${number()};${number()}${pick("ABCDEFGHIJKLMPSTXZ@bdmr")}`,
      () => `\x1b[${pick(["?6", "?7", "?1049", "4"])}${pick("hl")}`,
      () => `\x1b${pick("78DEM")}`,
    ])();
  for (let round = 0; round < 100; round++) {
    const [whole, split] = [after(""), after("")];
    for (let step = 0; step < 10; step++) {
      const [cols, height, output] = [2 + below(8), 1 + below(6), Array.from({ length: 30 }, piece).join("")];
      for (const emulator of [whole, split]) emulator.resize(cols, height);
      whole.write(output);
      for (const char of output) split.write(char);
      const { lines, x, y } = whole.screen;
      assert.equal(JSON.stringify(split.screen), JSON.stringify(whole.screen));
      assert.ok(lines.length === height && x >= 0 && x < cols && y >= 0 && y < height, JSON.stringify(output));
      for (const line of lines) {
        const halves = Array.from(line, ({ text }) => (text === "" ? ">" : /[漢😀]/u.test(text) ? "<" : ".")).join("");
        assert.ok(line.length <= cols && /^(\.|<>)*$/.test(halves), `${halves} after ${JSON.stringify(output)}`);
      }
    }
  }
});

test("keys", () => {
  for (const [event, want] of [
    [{ key: "ArrowUp" }, "\x1b[A"],
    [{ key: "ArrowLeft", ctrlKey: true }, "\x1b[1;5D"],
    [{ key: "Delete" }, "\x1b[3~"],
    [{ key: "c", ctrlKey: true }, "\x03"],
    [{ key: "[", ctrlKey: true }, "\x1b"],
    [{ key: "b", altKey: true }, "\x1bb"],
    [{ key: "a" }, undefined],
    [{ key: "v", ctrlKey: true }, undefined],
    [{ key: "c", metaKey: true }, undefined],
    [{ key: "@", ctrlKey: true, altKey: true }, undefined],
    [{ key: "Tab", shiftKey: true }, undefined],
  ]) {
    assert.equal(encodeKey(event, false), want, JSON.stringify(event));
  }
  assert.equal(encodeKey({ key: "ArrowUp" }, true), "\x1bOA");
});

test("a paste cannot end itself", () => {
  assert.equal(encodePaste("a\r\n\x1b[201~\tb\n", true), "\x1b[200~a\r[201~\tb\r\x1b[201~");
});
