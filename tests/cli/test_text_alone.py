import json

WORDS = {"so ": "joy", "zzz ": "anger"}
HEAD = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID\n"


def test_from_melds_tables_to_a_prediction(command, seeded, tmp_path):
    (tmp_path / "MELD").mkdir()
    for split in ("train", "dev", "test"):
        said = [(word * n, emotion) for n in range(3, 15) for word, emotion in WORDS.items()]
        rows = (
            f"{n},{text}{split},{'AB'[n // 2 % 2]},{emotion},,{n // 4},{n % 4}"
            for n, (text, emotion) in enumerate(said)
        )
        (tmp_path / f"MELD/{split}_sent_emo.csv").write_text(HEAD + "\n".join(rows))
    (tmp_path / "new.csv").write_text(
        "text,label,dialogue,turn\nso so so so so so,joy,a,0\nzzz zzz zzz zzz zzz,anger,b,0\n"
    )
    for line in (
        "manifest meld MELD -o meld.csv",
        "check meld.csv",
        "extract meld.csv --store store --features text_stats --workers 1",
        "inspect --store store test_dia0_utt0 -o clip.html",
        "inspect --store store -o dataset.html",
        "train --store store --out run --split official --context past --manifest meld.csv",
    ):
        code, out, err = command(*line.split())
        assert code in ((0, 1) if line.startswith("check") else (0,)), out + err
    assert "cannot be read" not in (tmp_path / "clip.html").read_text()
    said = json.loads(command("predict", "run", "new.csv", "--json")[1])
    assert [clip["label"] for clip in said["clips"]] == ["joy", "anger"]
    assert said["metrics"]["accuracy"] == 1
