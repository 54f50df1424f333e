# Writes OUTPUT, a C table of the texts of FILES under their paths below ROOT. GCC 13 has no #embed.
set(texts "")
set(names "")
foreach(file IN LISTS FILES)
  file(READ "${file}" hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
  file(RELATIVE_PATH name "${ROOT}" "${file}")
  string(APPEND texts "    \"${bytes}\",\n")
  string(APPEND names "    \"${name}\",\n")
endforeach()
list(LENGTH FILES count)
file(WRITE "${OUTPUT}" "const int embedded_count = ${count};\n"
  "const char *const embedded_names[] = {\n${names}};\nconst char *const embedded_texts[] = {\n${texts}};\n")
