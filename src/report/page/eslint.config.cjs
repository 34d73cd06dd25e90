// The rules for the page's scripts. scripts/lint-page runs them.
const { configs } = require("@eslint/js");

const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "write"];

module.exports = [
    {
        files: ["*.js"],
        // The scripts are joined into one, so each sees the others' names.
        languageOptions: { ecmaVersion: 2022, sourceType: "script" },
        rules: {
            ...configs.recommended.rules,
            // TypeScript checks this, across the files.
            "no-undef": "off",
            "curly": "error",
            "eqeqeq": "error",
            "no-eval": "error",
            "no-shadow": "error",
            "no-var": "error",
            "prefer-const": "error",
            "no-restricted-properties": [
                "error",
                ...MARKUP_SINKS.map((property) => ({ property, message: "Names must stay text." })),
            ],
        },
    },
];
