<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite tests="4" failures="0" errors="0" skipped="0" time="2.00" name="mlx-0.32.2-cpu-py312-x86_64" timestamp="2026-12-31T06:16:27">
    <properties>
      <property name="stack_id" value="f4a486fc763bb6ed58786d2d5e83c0e7cd005e3c01baaa3f100f3ebd40cfea81" />
      <property name="image_id" value="sha256:44820f7d9f17ba9dd4e9b59da67caa1ecc30c3071e928ab17e55630af67f8b7b" />
      <property name="model" value="HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac" />
      <property name="level.cpu" value="served" />
    </properties>
    <testcase classname="mlx-0.32.2-cpu-py312-x86_64" name="imports" time="1.00">
      <system-out>scripted; no image ran</system-out>
    </testcase>
    <testcase classname="mlx-0.32.2-cpu-py312-x86_64.cpu" name="answer" time="1.00">
      <system-out>scripted; no image ran</system-out>
    </testcase>
    <testcase classname="mlx-0.32.2-cpu-py312-x86_64.cpu" name="clean-text" time="0.00">
      <system-out>no loop or template token in 1 answers</system-out>
    </testcase>
    <testcase classname="mlx-0.32.2-cpu-py312-x86_64.cpu" name="log" time="0.00">
      <system-out>no fatal line and no fall-back</system-out>
    </testcase>
  </testsuite>
</testsuites>
