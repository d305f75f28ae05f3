"""Writes a model store in Ollama's layout."""

import hashlib
import json

LIBRARY = "registry.ollama.ai/library"
LAYER = "application/vnd.ollama.image."
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


class Store:
    def __init__(self, root):
        self.root = root

    def blob(self, content):
        return self.root / "blobs" / f"sha256-{hashlib.sha256(content).hexdigest()}"

    def put(self, content, media_type):
        self.blob(content).parent.mkdir(parents=True, exist_ok=True)
        self.blob(content).write_bytes(content)
        digest = self.blob(content).name.replace("-", ":")
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def manifest(self, weights):
        return {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.put(b"{}", "application/vnd.docker.container.image.v1+json"),
            "layers": [
                self.put(b"{{ .Prompt }}", LAYER + "template"),
                self.put(weights, LAYER + "model"),
                self.put(b"GGUF for images", LAYER + "projector"),
            ],
        }

    def create(self, name, weights, system=None, params=None, messages=None):
        """As `ollama create` with these lines of a Modelfile. Bytes are stored as they are."""
        manifest = self.manifest(weights)
        given = {"system": system, "params": params, "messages": messages}
        for kind, value in given.items():
            if value is not None:
                text = value if isinstance(value, str | bytes) else json.dumps(value) + "\n"
                raw = text if isinstance(text, bytes) else text.encode()
                manifest["layers"].append(self.put(raw, LAYER + kind))
        return self.name(f"{LIBRARY}/{name}/latest", manifest)

    def name(self, path, manifest, tree="manifests"):
        """`path` is HOST/OWNER/MODEL/TAG."""
        file = self.root / tree / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(manifest))
        return file

    def add(self, path, weights):
        self.name(path, self.manifest(weights))
        return self.blob(weights)
