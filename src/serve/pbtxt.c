// The text format of Protocol Buffers, read with no schema.
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "serve/config.h"

enum { MAX_DEPTH = 32 };

typedef struct {
    const unsigned char *at, *end;
    int line;
    Buffer token;
    Failure *failure;
} Parser;

static bool expected(const Parser *parser, const char *what) {
    return REFUSE(parser->failure, CODE_INVALID, "line %d: expected %s", parser->line, what);
}

// The next character that counts, or EOF.
static int peek(Parser *parser) {
    for (bool comment = false; parser->at < parser->end; parser->at++) {
        const int c = *parser->at;
        comment = c == '#' || (comment && c != '\n');
        if (!comment && !isspace(c)) return c;
        parser->line += c == '\n';
    }
    return EOF;
}

static bool take(Parser *parser, int c) {
    if (peek(parser) != c) return false;
    parser->at += c != EOF;
    return true;
}

// A name or a number.
static bool read_word(Parser *parser, const char *what) {
    (void)peek(parser);
    const unsigned char *start = parser->at;
    while (parser->at < parser->end && (isalnum(*parser->at) || (*parser->at && strchr("_.+-", *parser->at))))
        parser->at++;
    parser->token.size = 0;
    buffer_put(&parser->token, start, (size_t)(parser->at - start));
    return parser->at > start || expected(parser, what);
}

// What follows a backslash; 0 if it means nothing.
static char read_escape(Parser *parser) {
    static const char letters[] = "abfnrtv?\\'\"", meanings[] = "\a\b\f\n\r\t\v?\\'\"";
    char digits[4] = {}, *after;
    memcpy(digits, parser->at, (size_t)min64(parser->end - parser->at, 3));
    const char *letter = *digits ? strchr(letters, *digits) : nullptr;
    if (letter) {
        parser->at++;
        return meanings[letter - letters];
    }
    const long code = *digits == 'x' ? strtol(digits + 1, &after, 16) : strtol(digits, &after, 8);
    parser->at += after - digits;
    return (char)code;
}

// Strings that follow one another are one.
static bool read_string(Parser *parser) {
    parser->token.size = 0;
    buffer_text(&parser->token, "");
    for (int quote; (quote = peek(parser)) == '"' || quote == '\''; parser->at++) {
        for (parser->at++; parser->at == parser->end || *parser->at != quote;) {
            if (parser->at == parser->end || *parser->at == '\n') return expected(parser, "the end of the string");
            char c = (char)*parser->at++;
            if (c == '\\') c = read_escape(parser);
            if (!c) return expected(parser, "a character other than zero, and \\\\ for a backslash");
            buffer_put(&parser->token, &c, 1);
        }
    }
    return true;
}

static bool read_fields(Parser *parser, int closer, int depth, json_t *message);

static bool read_value(Parser *parser, int depth, json_t *values) {
    const int c = peek(parser);
    if (take(parser, '{') || take(parser, '<')) {
        if (depth == MAX_DEPTH) return expected(parser, "at most 32 messages inside one another");
        json_t *message = json_object();
        (void)json_array_append_new(values, cli_need(message));
        return read_fields(parser, c == '{' ? '}' : '>', depth + 1, message);
    }
    NEED(c == '"' || c == '\'' ? read_string(parser) : read_word(parser, "a value"));
    return json_array_append_new(values, cli_need(json_string_nocheck(parser->token.at))) == 0;
}

static bool read_values(Parser *parser, int depth, json_t *values) {
    if (!take(parser, '[')) return read_value(parser, depth, values);
    while (!take(parser, ']')) {
        NEED(read_value(parser, depth, values));
        if (!take(parser, ',') && peek(parser) != ']') return expected(parser, "a comma or ]");
    }
    return true;
}

static bool read_fields(Parser *parser, int closer, int depth, json_t *message) {
    while (!take(parser, closer)) {
        NEED(read_word(parser, closer == EOF ? "the name of a field" : "the name of a field, or the end of a message"));
        json_t *values = json_object_get(message, parser->token.at);
        if (!values) (void)json_object_set_new(message, parser->token.at, values = cli_need(json_array()));
        const int next = peek(parser);
        if (!take(parser, ':') && next != '{' && next != '<' && next != '[') return expected(parser, "a colon");
        NEED(read_values(parser, depth, values));
        if (!take(parser, ',')) (void)take(parser, ';');
    }
    return true;
}

json_t *pbtxt_parse(Bytes text, Failure *failure) {
    text = without_bom(text);
    Parser parser = {text.at, text.at + text.size, 1, .failure = failure};
    json_t *message = cli_need(json_object());
    const bool read = text.size && memchr(text.at, 0, text.size)
                          ? REFUSE(failure, CODE_INVALID, "it holds zero bytes, as UTF-16 does; save it as UTF-8")
                          : read_fields(&parser, EOF, 0, message);
    buffer_free(&parser.token);
    if (read) return message;
    json_decref(message);
    return nullptr;
}

bool pbtxt_integer(const json_t *value, int64_t *number) {
    const char *text = json_string_value(value);
    NEED(text);
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 0);
    return end > text && !*end && !errno;
}
