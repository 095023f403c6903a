def test_a_local_models_file_is_found_from_the_agencys_folder(team):
    agency = team(
        """
        models:
          default: local:weights/a.gguf
          small: ["local:owner/repository/b.gguf", "local:./missing.gguf", "local:"]
        flow:
          one: {role: plain}
          two: {role: direct}
        """,
        plain="Write.",
        direct="---\nmodel: local:weights/deep/c.gguf\n---\nWrite.",
    )
    agency.write("weights/a.gguf", "")
    agency.write("weights/deep/c.gguf", "")
    loaded, _ = agency.using(lambda runner: runner.check(agency.folder))

    def names(specs):
        return [spec.use.removeprefix("local:").replace(str(agency.folder), "…") for spec in specs]

    assert names(loaded.models["default"]) == ["…/weights/a.gguf"]
    assert names(loaded.models["small"]) == ["owner/repository/b.gguf", "…/missing.gguf", ""]
    assert names(loaded.chain(loaded.roles["direct"])) == ["…/weights/deep/c.gguf"]


def test_a_misspelt_kind_is_blamed_and_not_its_options(team):
    (problem,) = team("tools: {docs: {use: knowlege.search, path: .}}\nflow: {a: {tool: docs}}").problems()
    assert "change it to 'knowledge.search'" in problem.fix
